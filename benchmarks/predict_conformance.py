"""IoU of `predict` on one scene at three resolutions, in a geographic CRS and in blue-green-red order.

python -m benchmarks.predict_conformance RUN IMAGE MASK

IMAGE is a georeferenced RGB file at the model's ground resolution. Each variant is also predicted without the model's
resolution and band meanings, as a format-1 model would.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT

from aoa.studies import TrainedRun
from aoa.trainers.prediction import predict_files


def write_variants(image_path: Path, directory: Path) -> Iterator[Path]:
    """Yield the paths of resampled, reprojected and reordered copies of `image_path` in `directory`."""
    with rasterio.open(image_path) as source:
        variants = {
            name: {
                "width": round(source.width * factor),
                "height": round(source.height * factor),
                "transform": source.transform * rasterio.Affine.scale(1 / factor),
            }
            for name, factor in {"original": 1, "finer_3x": 3, "coarser_2x": 0.5, "blue_green_red": 1}.items()
        }
        for name, grid in (variants | {"geographic": {"crs": "EPSG:4326"}}).items():
            bands = [3, 2, 1] if name == "blue_green_red" else [1, 2, 3]
            with WarpedVRT(source, resampling=Resampling.cubic, **grid) as warped:
                layout = {key: warped.profile[key] for key in ("width", "height", "count", "dtype", "crs", "transform")}
                with rasterio.open(directory / f"{name}.tif", "w", photometric="minisblack", **layout) as file:
                    file.colorinterp = [ColorInterp[("red", "green", "blue")[band - 1]] for band in bands]
                    file.write(warped.read(bands))
            yield directory / f"{name}.tif"


def compute_iou(map_path: Path, image_path: Path, road: np.ndarray) -> float:
    """Return the IoU of `map_path`, warped onto the grid of `image_path`, against the boolean mask `road`."""
    with rasterio.open(image_path) as image, rasterio.open(map_path) as file:
        grid = {key: image.profile[key] for key in ("width", "height", "crs", "transform")}
        with WarpedVRT(file, **grid) as warped:
            predicted = warped.read(1) > 0
    return float((predicted & road).sum() / (predicted | road).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "image", "mask"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    predictor = TrainedRun(options.run).predictor
    predictors = {"conformed": predictor, "as is": replace(predictor, ground_resolution=None, band_meanings=None)}
    with rasterio.open(options.mask) as file:
        road = file.read(1) > 127
    with tempfile.TemporaryDirectory() as directory:
        for path in write_variants(options.image, Path(directory)):
            for label, variant_predictor in predictors.items():
                (map_path,) = predict_files(variant_predictor, [path], Path(directory) / "maps")
                print(f"{path.stem}, {label}: IoU {compute_iou(map_path, options.image, road):.3f}", flush=True)


if __name__ == "__main__":
    main()
