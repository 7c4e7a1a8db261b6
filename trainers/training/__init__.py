"""The training loop, its losses and its CUDA graph."""
