"""What a worker does with a task: train, checkpoint and evaluate."""
