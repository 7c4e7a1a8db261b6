"""The scheduler against PriorBand and ASHA on tables of learning curves."""
