"""Whole studies beside fixed configurations and a peer, at equal time."""
