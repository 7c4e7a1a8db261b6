"""Road graphs from masks: centerlines that meet at junctions, and their similarity."""
