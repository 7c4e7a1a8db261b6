"""Peak memory and pixel rate of `predict` on one large GeoTIFF, compared with the network alone on the same windows.

python -m benchmarks.predict_large [--side 20000] [--network dcnn]
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import rasterio

from aoa.studies.process import speed_up_process
from aoa.trainers.data.synthetic import SCENE_SIZE, draw_scene


def write_mosaic(path: Path, side: int) -> None:
    """Write a mosaic of synthetic scenes, with no blank area that prediction could skip."""
    rng = np.random.default_rng(0)
    tiles = np.stack([draw_scene(rng)[0] for _ in range(16)]).transpose(0, 3, 1, 2)
    georeference = {"crs": "EPSG:32619", "transform": rasterio.Affine(1, 0, 300_000, 0, -1, 4_700_000)}
    layout = {"width": side, "height": side, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(path, "w", compress="deflate", zlevel=1, **layout, **georeference) as file:
        for top in range(0, side, SCENE_SIZE):
            strip = np.concatenate(rng.choice(tiles, -(-side // SCENE_SIZE)), axis=2)[:, : side - top, :side]
            file.write(strip, window=((top, top + strip.shape[1]), (0, side)))


def measure_prediction(path: Path, side: int, name: str) -> str:
    import torch

    from aoa.trainers import create_model
    from aoa.trainers.devices import autocast
    from aoa.trainers.prediction import Predictor, predict_files

    torch.set_num_threads(1)
    device = torch.device("cpu")
    network = create_model(name).to(memory_format=torch.channels_last).eval()
    # The untrained network's median output, so that the mask is as costly to compress as possible.
    predictor = Predictor(network, (1, 2, 3), (107, 114, 83), (40, 30, 31), 64, device)
    predictor.threshold = float(np.median(predictor.probabilities(draw_scene(np.random.default_rng(0))[0])))
    windows = predictor.plan_windows(side)
    window = torch.randn(1, windows.size, windows.size, 3).permute(0, 3, 1, 2)
    network_times: list[float] = []

    def time_network_window(*_: object) -> None:
        """Time one window between the strips of the prediction, so that both run under the same machine load."""
        start = time.process_time()
        with torch.inference_mode(), autocast(device):
            network(window)
        network_times.append(time.process_time() - start)

    start = time.process_time()
    predict_files(predictor, [path], path.parent / "maps", progress=time_network_window)
    seconds = time.process_time() - start - sum(network_times)
    window_count = len(windows.starts) ** 2
    network_seconds = window_count * float(np.mean(network_times[1:]))
    return (
        f"{name}, {side} px, {window_count} windows of {windows.size} px: {seconds:.0f} CPU s, "
        f"{side**2 / seconds / 1e6:.2f} Mpx/s; "
        f"network alone {network_seconds:.0f} s (from {len(network_times) - 1} windows); "
        f"{network_seconds / seconds:.0%} of its rate; "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--network", default="dcnn")
    options = parser.parse_args()
    speed_up_process()  # as the command does
    # One process per step, so that the peak memory is that of the prediction alone.
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        path = Path(directory) / "mosaic.tif"
        pool.submit(write_mosaic, path, options.side).result()
        print(pool.submit(measure_prediction, path, options.side, options.network).result())


if __name__ == "__main__":
    main()
