"""Combining several models' answers."""
