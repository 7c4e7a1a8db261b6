"""The trainer compared with the baseline loop, and a qdcnn trial compared with one whose circuits run in PennyLane.

python -m benchmarks.throughput [DATA] [--device cuda] [--seconds 10]

The trainer runs in a process that is configured like a study's worker, and the baseline loop in a default one.
PennyLane's gradients take about 8 GB.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from statistics import median

import torch
from joblib.externals.loky import get_reusable_executor

from aoa.search_spaces import get_space
from aoa.studies.process import speed_up_process
from aoa.studies.reporting.tables import format_markdown
from aoa.studies.search.pruner import PRUNING_FRACTION
from aoa.trainers import Quanvolution, create_model
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import Dataset, DataSource, load_dataset
from aoa.trainers.devices import autocast, get_autocast_dtype, select_device
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models.network import Network
from aoa.trainers.prediction import Predictor
from aoa.trainers.scores.cost import measure_median_seconds
from aoa.trainers.scores.tiles import select_validation_subset
from aoa.trainers.scores.validation import validate_predictor
from aoa.trainers.training.trainer import Trainer
from benchmarks.plain_loop import RandomCrops, run_baseline_loop
from tests.support.pennylane_layer import run_with_pennylane

TRIAL_SAMPLE_COUNT = 2000
VALIDATION_PIXEL_COUNT = 2_000_000


def run_in_worker(function: Callable[..., float], *arguments: object) -> float:
    return get_reusable_executor(1, timeout=600, initializer=speed_up_process).submit(function, *arguments).result()


def measure_interleaved(device: torch.device, *measurements: Callable[[], float]) -> list[float]:
    """Return the median of each measurement. They are interleaved, so that varying CPU load affects all alike."""
    rounds = [[measure() for measure in measurements] for _ in range(5 if device.type == "cpu" else 1)]
    return [median(column) for column in zip(*rounds, strict=True)]


class Workload:
    def __init__(self, name: str, dataset: Dataset, device: torch.device, seed: int = 0, **overrides: object) -> None:
        """Use the recommended configuration of network `name`, with `overrides` applied."""
        self.name, self.dataset, self.device, self.seed = name, dataset, device, seed
        space = get_space(name, compact=device.type == "cpu")
        self.crop_size = space.crop
        self.hyperparameters, self.settings = split_parameters({**space.fixed, **space.initial_trials[-1], **overrides})

    def create_network(self) -> Network:
        torch.manual_seed(self.seed)
        return create_model(self.name, len(self.dataset.bands), **self.settings)

    def create_trainer(self, network: Network) -> Trainer:
        crops = CropSampler(self.dataset, self.crop_size, self.device)
        return Trainer(network, crops, self.hyperparameters, seed=self.seed)

    def create_baseline_loop(self, network: Network, sample_count: int) -> Iterator[float]:
        crops = RandomCrops(self.dataset, self.crop_size, sample_count, self.seed)
        return run_baseline_loop(network, crops, self.hyperparameters, self.device)

    def measure_throughput(self, use_trainer: bool) -> float:
        trainer = self.create_trainer(self.create_network())
        step = trainer.run_step if use_trainer else self.create_baseline_loop(self.create_network(), 10**9).__next__
        # Time whole prefetch periods: the median of single steps would exclude those that sample crops.
        steps = range(trainer.batch_loader.prefetch_period)
        seconds = measure_median_seconds(lambda: [step() for _ in steps], self.device, 3.0)
        return len(steps) * self.hyperparameters.batch_size / seconds

    def measure_network_throughput(self) -> float:
        """Measure the forward and backward passes alone, in mixed precision: the trainer's upper bound."""
        trainer = self.create_trainer(self.create_network())
        network = deepcopy(trainer.network)  # a copy has no weight-sharing hooks
        batch, _ = trainer.batch_loader[0]

        def run_forward_backward() -> None:
            network.zero_grad()
            with autocast(self.device):
                logits = network(batch.images)
            logits.backward(logits.detach())

        return self.hyperparameters.batch_size / measure_median_seconds(run_forward_backward, self.device, 2.0)

    def compute_iou(self, network: Network, pixels: int) -> float:
        dataset = self.dataset
        predictor = Predictor(network, dataset.bands, dataset.mean, dataset.std, self.crop_size, self.device)
        return validate_predictor(predictor, select_validation_subset(dataset.val, pixels)).counts.iou

    def measure_iou_after(self, seconds: float, use_trainer: bool) -> float:
        network, sample_count = self.create_network(), round(seconds * self.measure_throughput(use_trainer))
        if use_trainer:
            self.create_trainer(network).train(sample_count, decay=True)
        else:
            list(self.create_baseline_loop(network, sample_count))
        return self.compute_iou(network, VALIDATION_PIXEL_COUNT)

    def time_trial(self) -> float:
        start_time = time.perf_counter()
        trainer = self.create_trainer(self.create_network())
        for fraction in (PRUNING_FRACTION, 1):
            trainer.train(fraction * TRIAL_SAMPLE_COUNT)
            self.compute_iou(trainer.network, TRIAL_SAMPLE_COUNT * self.crop_size**2 // 8)
        return time.perf_counter() - start_time

    def time_pennylane_trial(self) -> float:
        """Extrapolate from three steps, without validation."""
        network = self.create_network()
        layer = next(module for module in network.modules() if isinstance(module, Quanvolution))
        layer.forward = lambda images: run_with_pennylane(layer, images).float()
        steps = self.create_baseline_loop(network, TRIAL_SAMPLE_COUNT)
        next(steps)
        start_time = time.perf_counter()
        list(islice(steps, 3))
        return (time.perf_counter() - start_time) / 3 * TRIAL_SAMPLE_COUNT / self.hyperparameters.batch_size


def compare_loop_throughput(dataset: Dataset, device: torch.device) -> str:
    rows = []
    for name in ("dcnn", "qdcnn", "unet"):
        paper_values = get_space(name, compact=device.type == "cpu").start
        for label, overrides in {"paper's": paper_values, "recommended": {}}.items():
            workload = Workload(name, dataset, device, **overrides)
            measurements = [
                partial(run_in_worker, workload.measure_throughput, True),
                partial(workload.measure_throughput, False),
            ]
            if device.type == "cpu":  # on a GPU, a graph replay is faster than the eager passes alone
                measurements.append(partial(run_in_worker, workload.measure_network_throughput))
            throughput, baseline, *upper_bound = measure_interleaved(device, *measurements)
            ratios = [f"{value / baseline:.2f}" for value in (throughput, *upper_bound)]
            rows.append([name, label, f"{throughput:.0f}", f"{baseline:.0f}", *ratios])
    precision = get_autocast_dtype(device) or "float32"
    header = ["Network", "Configuration", f"Crops/s in {precision}", "Baseline", "Ratio", "Ratio of the passes alone"]
    return format_markdown(header[: len(rows[0])], rows)


def compare_iou_at_equal_time(dataset: Dataset, device: torch.device, seconds: float) -> str:
    rows = []
    for seed in range(3):
        measure_iou = partial(Workload("dcnn", dataset, device, seed).measure_iou_after, seconds)
        rows.append([str(seed), f"{run_in_worker(measure_iou, True):.3f}", f"{measure_iou(False):.3f}"])
    return format_markdown(["Seed", f"dcnn's IoU after {seconds:g} s of training", "Baseline"], rows)


def compare_quantum_trials(dataset: Dataset, device: torch.device) -> str:
    rows = []
    for trainable, batch_size in ((False, 32), (True, 32), (True, 4)):  # the paper's batch, and a small one
        paper_values = get_space("qdcnn").start | {"trainable_angles": trainable, "batch_size": batch_size}
        workload = Workload("qdcnn", dataset, device, **paper_values)
        trial_seconds, pennylane_seconds = measure_interleaved(
            device, partial(run_in_worker, workload.time_trial), workload.time_pennylane_trial
        )
        ratio = pennylane_seconds / trial_seconds
        angles = "trained" if trainable else "fixed"
        rows.append([angles, str(batch_size), f"{trial_seconds:.1f}", f"{pennylane_seconds:,.0f}", f"{ratio:.0f}"])
    header = ["Angles", "Batch", f"Trial of {TRIAL_SAMPLE_COUNT} crops, s", "PennyLane, extrapolated", "Ratio"]
    return format_markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    dataset, device = load_dataset(DataSource(options.data)), select_device(options.device)
    for create_table in (
        compare_loop_throughput,
        compare_quantum_trials,
        partial(compare_iou_at_equal_time, seconds=options.seconds),
    ):
        print(create_table(dataset, device), flush=True)


if __name__ == "__main__":
    main()
