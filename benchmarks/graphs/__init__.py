"""Road graphs: their accuracy, time and memory."""
