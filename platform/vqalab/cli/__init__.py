"""Defines the `vqalab` command line.

A command's name, parameters and docstring make up its `--help`. Each command imports what it needs
when it runs, so that `--help` is instant. The names in `vqalab` itself are imported on first use.
"""
