"""Augmented training batches from packed scenes."""
