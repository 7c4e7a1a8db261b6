"""How well the windowed mask agrees with one pass over the whole image, for trained weights.

python -m benchmarks.predict_seams RUN/best.safetensors DIRECTORY
"""

import argparse
import time
from pathlib import Path

import torch

from aoa.trainers.checkpoints.loading import load_predictor
from aoa.trainers.data import NO_DATA, DataSource, load_scenes
from aoa.trainers.devices import autocast
from aoa.trainers.normalization import normalize_pixels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("directory")
    options = parser.parse_args()
    torch.set_num_threads(1)
    predictor = load_predictor(options.weights, torch.device("cpu"))
    network = predictor.inference_network or predictor.network  # folded weights round differently in 16 bits
    scenes = load_scenes(DataSource(options.directory, bands=predictor.bands))
    for name, (image, labels) in zip(scenes.names, scenes, strict=True):
        valid = labels != NO_DATA
        start = time.process_time()
        windowed = predictor.probabilities(image, valid)
        middle = time.process_time()
        with torch.inference_mode(), autocast(predictor.device):
            pixels = normalize_pixels(torch.tensor(image), torch.tensor(valid), predictor.mean, predictor.std)
            single_pass = network(pixels[None].permute(0, 3, 1, 2))[0, 0].float().sigmoid().numpy() * valid
        end = time.process_time()
        road = single_pass >= predictor.threshold
        mismatch_count = ((windowed >= predictor.threshold) != road).sum()
        print(
            f"{name}: {mismatch_count} of {road.size} pixels differ ({road.mean():.1%} road), probabilities by at most "
            f"{abs(windowed - single_pass).max():.1e}; "
            f"windowed {middle - start:.2f} CPU s, single pass {end - middle:.2f} s"
        )


if __name__ == "__main__":
    main()
