"""The decoder: greedy search, beam search and sampling, for many settings at once."""
