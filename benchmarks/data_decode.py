"""Time and peak memory of decoding copies of a dataset, compared with plain rasterio and Pillow loops.

python -m benchmarks.data_decode DIRECTORY [--copies 10]
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.data.pairing import find_pairs
from aoa.trainers.data.rasters.files import suppress_georeference_warning


def load_with_aoa(directory: Path) -> str:
    splits = load_dataset(DataSource(str(directory))).get_splits()
    return f"{sum(len(scenes.labels) for scenes in splits.values()) / 1e6:.0f} Mpx"


def load_with_rasterio(directory: Path) -> str:
    arrays = []
    for path in directory.glob("*/*/*"):
        with suppress_georeference_warning(), rasterio.open(path) as file:
            arrays.append(file.read())
    return f"{len(arrays)} files"


def load_with_pillow(directory: Path) -> str:
    arrays = [np.asarray(Image.open(path)) for path in directory.glob("*/*/*")]
    return f"{len(arrays)} files"


def measure_loader(load: Callable[[Path], str], directory: Path) -> str:
    start = time.process_time()
    summary = load(directory)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{time.process_time() - start:7.2f} CPU s, peak {peak_bytes / 1e9:.2f} GB ({summary})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--copies", type=int, default=10)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_path,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        os.environ["AOA_TUNE_CACHE"] = f"{temporary_path}/cache"
        directory = Path(temporary_path) / "data"
        for index, pair in enumerate(find_pairs(options.directory.resolve(), None, None).pairs * options.copies):
            for role, path in (("images", pair.image), ("masks", pair.mask)):
                assert isinstance(path, Path)
                link = directory / (pair.split or "all") / role / f"{index}{path.suffix}"
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        loaders = {
            "cold cache": load_with_aoa,
            "warm cache": load_with_aoa,
            "rasterio": load_with_rasterio,
            "Pillow": load_with_pillow,
        }
        for name, load in loaders.items():
            print(f"{name:12}{pool.submit(measure_loader, load, directory).result()}", flush=True)


if __name__ == "__main__":
    main()
