"""User options, and the run configuration that they resolve to."""
