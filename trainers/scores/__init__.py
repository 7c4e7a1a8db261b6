"""Segmentation metrics, validation, and network cost."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from aoa.trainers.scores.masks import score_masks

__all__ = ["score_masks"]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"masks": ["score_masks"]})
