"""What lets a bundle run a user's own family."""
