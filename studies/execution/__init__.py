"""Workers, the pools that run them, and their supervisor. This package does not import torch."""
