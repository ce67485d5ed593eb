"""A study's report as one HTML file, and its plots as PDF."""
