"""Reading datasets into one table of questions, splitting them, and preparing their images.

Start with `dataset.py`, which leads from a study's `data` block to the parts of a split.
"""
