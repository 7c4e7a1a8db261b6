"""`--init-from`: a study that starts from the weights and trials of another run, the source."""
