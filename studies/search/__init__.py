"""The search strategy: which trial trains next, and which one is delivered. No torch."""
