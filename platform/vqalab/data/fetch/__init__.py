"""Downloading public datasets and tools."""
