"""Bundles as a Ray Serve application."""
