"""Imagery and masks, decoded once into memory maps. Importing this package does not import torch or rasterio."""

from aoa.trainers.data.dataset import BACKGROUND, NO_DATA, ROAD, Dataset, Scenes
from aoa.trainers.data.loading import dataset_from_arrays, load_dataset, load_scenes
from aoa.trainers.data.source import DataSource
from aoa.trainers.data.splits import StoredSplit
from aoa.trainers.data.summary import describe_dataset
from aoa.trainers.data.visualization import draw_contact_sheet, to_rgb

__all__ = [
    "BACKGROUND",
    "NO_DATA",
    "ROAD",
    "DataSource",
    "Dataset",
    "Scenes",
    "StoredSplit",
    "dataset_from_arrays",
    "describe_dataset",
    "draw_contact_sheet",
    "load_dataset",
    "load_scenes",
    "to_rgb",
]
