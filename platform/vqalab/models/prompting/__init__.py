"""Prompts and replies as text, for every family that asks a language model."""
