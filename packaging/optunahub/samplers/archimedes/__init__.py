"""The OptunaHub package of `ArchimedesSampler`. It requires the aoa-sampler or the aoa-tune distribution."""

from aoa import ArchimedesSampler, Settings

__all__ = ["ArchimedesSampler", "Settings"]
