"""Prediction files, as others write them and as leaderboards take them."""
