"""The Optuna adapter. Stored pickles refer to `aoa.sampler.ArchimedesSampler`, so that path must stay importable."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from aoa.sampler.archimedes import ArchimedesSampler

__all__ = ["ArchimedesSampler"]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"archimedes": __all__})
