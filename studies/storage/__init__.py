"""Trials, checkpoints and locks, in a directory or a database."""
