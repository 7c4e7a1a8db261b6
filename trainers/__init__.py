"""Road-segmentation networks, their data and their training."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from aoa.trainers.layers.quanvolution import Quanvolution
    from aoa.trainers.models import create_model

__all__ = ["Quanvolution", "create_model"]
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"layers.quanvolution": ["Quanvolution"], "models": ["create_model"]}
)
