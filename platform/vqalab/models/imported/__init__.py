"""Rows whose runs were made elsewhere: someone's prediction files, and bundles."""
