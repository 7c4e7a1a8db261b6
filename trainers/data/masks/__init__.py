"""Decoding of masks into labels on the grid of their image."""
