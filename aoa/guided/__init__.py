"""The guided variant: a Gaussian process selects among candidates from the Archimedes equations."""
