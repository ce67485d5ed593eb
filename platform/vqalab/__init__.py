"""Ablations and hyperparameter searches for visual question answering, on Ray."""
