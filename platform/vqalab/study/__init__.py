"""The study file, its cells and its plan."""
