"""CPU time and peak memory of vectorizing a mosaic of predicted maps, against the time of predicting it.

python -m benchmarks.graphs.large RUN IMAGE... [--side 20000]

The images must have one size. The prediction's time is extrapolated from theirs.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio

from aoa.studies import TrainedRun
from aoa.studies.process import speed_up_process
from aoa.trainers.data.rasters.files import suppress_georeference_warning
from aoa.trainers.graphs.geopackage import write_geopackage
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.vectorization import vectorize_mask

GEOREFERENCE = {"crs": rasterio.CRS.from_epsg(32619), "transform": rasterio.Affine(1, 0, 300_000, 0, -1, 4_700_000)}
STRIP_ROW_COUNT = 500


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--side", type=int, default=20_000)
    options = parser.parse_args()
    speed_up_process()  # as the command does
    run, side = TrainedRun(options.run, device="cpu"), options.side
    predictor = run.predictor
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        paths = run.predict(options.images, directory, probabilities=True)
        prediction_seconds, maps = time.process_time() - start, []
        for path in paths:
            with suppress_georeference_warning(), rasterio.open(path) as file:
                maps.append(file.read(1))
        prediction_seconds *= side**2 / sum(values.size for values in maps)
        prediction_gigabytes = get_peak_gigabytes()

        mask, seconds, (height, width) = RoadMask((side, side)), 0.0, maps[0].shape
        for top in range(0, side, STRIP_ROW_COUNT):
            rows = np.arange(top, min(top + STRIP_ROW_COUNT, side))
            # Each map fills a band of the mosaic, mirrored so that its roads continue.
            band = np.stack([maps[row // height % len(maps)][row % height] for row in rows])
            strip = np.pad(band, ((0, 0), (0, max(0, side - width))), mode="symmetric")[:, :side]
            start = time.process_time()
            mask.append_rows(predictor.apply_threshold(strip), strip)
            seconds += time.process_time() - start
        start = time.process_time()
        graph = vectorize_mask(mask)
        write_geopackage(Path(directory) / "mosaic.gpkg", graph, (side, side), GEOREFERENCE)
        seconds += time.process_time() - start
    print(
        f"{side} px, {len(graph.lines)} lines: {seconds:.0f} CPU s, {seconds / prediction_seconds:.0%} of the "
        f"prediction's {prediction_seconds:.0f} s; peak memory {get_peak_gigabytes():.2f} GB "
        f"({prediction_gigabytes:.2f} GB before the vectorization)"
    )


if __name__ == "__main__":
    main()
