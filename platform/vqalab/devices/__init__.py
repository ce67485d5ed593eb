"""Precision, copies to a GPU, memory, and loading pretrained weights."""
