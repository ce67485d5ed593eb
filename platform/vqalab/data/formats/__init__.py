"""One reader for each family of file layouts."""
