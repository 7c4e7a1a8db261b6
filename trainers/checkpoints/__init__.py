"""Stored models and training states. Importing this package or `metadata` does not import torch."""
