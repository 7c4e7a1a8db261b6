"""Assigns scenes, or blocks of scenes, to training, validation and test. No seed and no file location has an effect."""

from aoa.trainers.data.splits.regions import SPLITS, SceneRegion, StoredSplit

__all__ = ["SPLITS", "SceneRegion", "StoredSplit"]
