"""What the models that choose from a fixed list of answers have in common."""
