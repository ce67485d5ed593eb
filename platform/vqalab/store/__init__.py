"""Stages, their keys and their artefacts."""
