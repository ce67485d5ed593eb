"""Read questions from tables of any kind, and from the datasets that are laid out as tables."""
