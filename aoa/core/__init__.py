"""Arrays and transforms that both variants share. This package depends on NumPy only."""
