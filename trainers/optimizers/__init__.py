"""Optimizers: update rules for the trainer, and `Muon` for a custom training loop."""

from aoa.trainers.optimizers.torch_optimizer import Muon

__all__ = ["Muon"]
