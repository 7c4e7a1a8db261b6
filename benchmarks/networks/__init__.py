"""The networks at equal training time, the ablations of their papers, and their speed and memory."""
