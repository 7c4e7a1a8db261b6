"""APLS of predicted scenes with the plain skeleton and after the clean-up, and a sweep of the clean-up's thresholds.

python -m benchmarks.graphs.cleanup RUN IMAGES MASKS [--cache DIR] [--sweep]
"""

import argparse
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from aoa.trainers.data import NO_DATA, ROAD, DataSource, load_scenes
from aoa.trainers.graphs.apls import compute_apls
from aoa.trainers.graphs.cleanup import LABEL_CLEANUP, PREDICTION_CLEANUP
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.vectorization import vectorize_mask
from aoa.trainers.scores import score_masks
from aoa.trainers.scores.routing import ScenePrediction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "images", "masks"):
        parser.add_argument(name)
    parser.add_argument("--cache", type=Path, help="stores the probabilities, for one run and one set of scenes")
    parser.add_argument("--sweep", action="store_true", help="halve and double each threshold")
    options = parser.parse_args()
    from aoa.studies import TrainedRun

    predictor, pairs = TrainedRun(options.run).predictor, []
    for index, (image, labels) in enumerate(load_scenes(DataSource(images=options.images, masks=options.masks))):
        path = options.cache and options.cache / f"{index}.npy"
        probabilities = np.load(path) if path and path.exists() else predictor.probabilities(image, labels != NO_DATA)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, probabilities)
        pairs.append(ScenePrediction(predictor.apply_threshold(probabilities), labels, probabilities))

    references = [vectorize_mask(RoadMask.from_array(pair.labels == ROAD), LABEL_CLEANUP).lines for pair in pairs]
    cleanups = {"plain skeleton": None, "thinning artifacts removed": LABEL_CLEANUP, "clean-up": PREDICTION_CLEANUP}
    if options.sweep:
        for name, value in asdict(PREDICTION_CLEANUP).items():
            cleanups |= {f"{name} {x}": replace(PREDICTION_CLEANUP, **{name: x}) for x in (value / 2, value * 2)}
    for title, cleanup in cleanups.items():
        proposals = [
            vectorize_mask(RoadMask.from_array(pair.mask, pair.probabilities), cleanup).lines for pair in pairs
        ]
        scores = list(map(compute_apls, references, proposals))
        print(f"{title}: APLS {np.mean(scores):.3f} {np.round(scores, 2)}, {sum(map(len, proposals))} lines")
    start = time.process_time()
    scores = score_masks(pairs)
    seconds = (time.process_time() - start) / len(pairs)
    print(f"score_masks: IoU {scores['iou']:.3f}, APLS {scores['apls']:.3f}, {seconds:.2f} CPU s per scene")


if __name__ == "__main__":
    main()
