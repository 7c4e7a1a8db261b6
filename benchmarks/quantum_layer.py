"""The quanvolution compared with a convolution and PennyLane, and a qdcnn training step compared with a dcnn step.

python -m benchmarks.quantum_layer [--device cuda]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from unittest.mock import patch

import torch

from aoa.studies.process import speed_up_process
from aoa.studies.reporting.tables import format_markdown
from aoa.trainers import Quanvolution, create_model
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.devices import select_device
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.scores.cost import measure_median_seconds
from aoa.trainers.training.trainer import Trainer
from benchmarks.throughput import measure_interleaved
from tests.support.pennylane_layer import run_with_pennylane

Timer = Callable[[Callable[[], object], float], float]


_FIRST_CALL_PROGRAM = """
import time, torch
from aoa.studies.process import speed_up_process
from aoa.trainers import Quanvolution
speed_up_process()
layer, images = Quanvolution(3, 32, depth=3, trainable=True), torch.rand(1, 3, 32, 32)
start_time = time.process_time()
layer(images).sum().backward()
print(time.process_time() - start_time)
"""


def enable_triton(is_enabled: bool) -> AbstractContextManager:
    return patch.dict(os.environ, AOA_TUNE_TRITON=str(int(is_enabled)))


def time_layers(device: torch.device, timer: Timer) -> None:
    def time_passes(forward: Callable, min_seconds: float, use_triton: bool = False) -> float:
        with enable_triton(use_triton):
            return 1000 * timer(lambda: forward(images).backward(gradient), min_seconds)

    rows = []
    for bands, batch_size, side in [(1, 16, 64), (3, 16, 64), (3, 1, 32), *[(3, 16, 256)] * (device.type == "cuda")]:
        layer = Quanvolution(bands, 32, depth=3, dilation=2, trainable=True).to(device)
        convolution = torch.nn.Conv2d(bands, 32, 3, padding=1).to(device, memory_format=torch.channels_last)
        images = torch.rand(batch_size, bands, side, side, device=device)
        gradient = torch.randn(batch_size, side, side, 32, device=device).permute(0, 3, 1, 2)
        measurements = [partial(time_passes, layer, 0.3), partial(time_passes, convolution, 0.2)]
        if device.type == "cuda":
            measurements.append(partial(time_passes, layer, 0.3, use_triton=True))
        layer_ms, convolution_ms, *triton_ms = measure_interleaved(device, *measurements)
        pennylane_ms = time_passes(partial(run_with_pennylane, layer), 1)
        cells = [f"{layer_ms:.1f}", f"{convolution_ms:.2f}", f"{layer_ms / convolution_ms:.1f}", f"{pennylane_ms:,.0f}"]
        cells += [f"{pennylane_ms / layer_ms:.0f}", *(f"{value:.1f}" for value in triton_ms)]
        rows.append([str(bands), f"{batch_size * side**2:,}", *cells])
    header = ["Bands", "Pixels", "Layer, ms", "3x3 convolution, ms", "Layer / convolution", "PennyLane, ms"]
    header += ["PennyLane / layer", "Layer with Triton, ms"]
    print(format_markdown(header[: len(rows[0])], rows), flush=True)


def time_first_calls() -> None:
    """Time the first forward and backward pass of two new processes, the first of which has to compile the kernels."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        command = [sys.executable, "-c", _FIRST_CALL_PROGRAM]
        cold, cached = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    print(f"\nThe first call takes {cold:.1f} s of CPU time, and {cached:.1f} s once the compiled code is cached.")


def measure_step_seconds(trainer: Trainer, timer: Timer) -> float:
    def run_first_steps() -> None:
        """Run one prefetch period from step 0, which includes the sampling cost and no affine augmentation."""
        trainer.step = 0
        for _ in range(trainer.batch_loader.prefetch_period):
            trainer.run_step()

    return timer(run_first_steps, 0.3) / trainer.batch_loader.prefetch_period


def time_steps(device: torch.device, timer: Timer, crop_size: int) -> None:
    crop_sampler = CropSampler(load_dataset(DataSource()), crop_size, device)
    networks = {
        "dcnn": create_model("dcnn"),
        "qdcnn, fixed angles": create_model("qdcnn", circuit_depth=3),
        "qdcnn, trained angles": create_model("qdcnn", circuit_depth=3, trainable_angles=True),
    }
    print(
        f"\n| Batch of {crop_size}-px crops | "
        + " | ".join(f"{name}, ms" for name in networks)
        + " |\n|---|---|---|---|"
    )
    for batch_size in (4, 8, 32):
        trainers = [
            Trainer(network, crop_sampler, TrainingHyperparameters(batch_size=batch_size), seed=0)
            for network in networks.values()
        ]
        measurements = [partial(measure_step_seconds, trainer, timer) for trainer in trainers]
        times = [1000 * step for step in measure_interleaved(device, *measurements)]
        print(f"| {batch_size} | " + " | ".join(f"{value:.1f} ({value / times[0]:.2f}x)" for value in times) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    speed_up_process()  # as the command does
    device = select_device(arguments.device)
    torch.set_num_threads(arguments.threads)
    clock = time.process_time if device.type == "cpu" and arguments.threads == 1 else time.perf_counter

    def time_function(run: Callable[[], object], min_seconds: float) -> float:
        return measure_median_seconds(run, device, min_seconds, clock)

    time_layers(device, time_function)
    if device.type == "cpu":
        time_first_calls()
    time_steps(device, time_function, crop_size=64 if device.type == "cpu" else 256)


if __name__ == "__main__":
    main()
