"""The Archimedes Optimization Algorithm and its Optuna sampler."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from aoa.minimization import minimize
    from aoa.optimizer import ArchimedesOptimizer
    from aoa.plots import plot_convergence
    from aoa.population import Settings
    from aoa.sampler import ArchimedesSampler

__all__ = ["ArchimedesOptimizer", "ArchimedesSampler", "Settings", "minimize", "plot_convergence"]
# Imported on first access, so that the command line starts without NumPy or Optuna.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "minimization": ["minimize"],
        "optimizer": ["ArchimedesOptimizer"],
        "plots": ["plot_convergence"],
        "population": ["Settings"],
        "sampler": ["ArchimedesSampler"],
    },
)
