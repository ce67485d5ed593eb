"""Score answers and explanations, whether a study predicted them or they come from a file."""
