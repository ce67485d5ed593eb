"""Submits jobs to Ray or SLURM. A job runs a study without the machine that submitted it."""
