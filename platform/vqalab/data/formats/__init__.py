"""Readers of the official datasets' own files, and the generator of the synthetic `shapes`."""
