"""Networks with known outputs, for the prediction tests."""

import warnings

import rasterio
import torch
from torch import nn

from aoa.trainers.models.network import Network
from aoa.trainers.prediction import Predictor

GEOREFERENCE = {"crs": rasterio.CRS.from_epsg(32619), "transform": rasterio.Affine(0.5, 0.1, 3e5, 0.1, -0.5, 47e5)}


class BrightnessNetwork(Network):
    """Finds the roads of `generate_scene` pixel by pixel."""

    def logits(self, images):
        return images.mean(dim=1, keepdim=True)


class FirstBandNetwork(Network):
    def logits(self, images):
        return images[:, :1]


class PoolingNetwork(Network):
    stride, reach = 4, 12

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.AvgPool2d(4), nn.Conv2d(3, 1, 5, padding=2), nn.BatchNorm2d(1), nn.Upsample(scale_factor=4)
        )

    def logits(self, images):
        return self.layers(images)


def create_brightness_predictor():
    return Predictor(BrightnessNetwork(), (1, 2, 3), (119.5,) * 3, (40,) * 3, 32, torch.device("cpu"), 0.5, 3, "uint8")


def read_map(path):
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
        return file.read(1)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
