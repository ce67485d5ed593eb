"""Pretrained image-and-text generators behind one interface."""
