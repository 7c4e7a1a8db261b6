"""Trains one configuration for a fixed time with the studies' trainer, and scores it on fixed tiles."""

import json
import tempfile
import time
from functools import cache
from pathlib import Path

import torch

from aoa import ArchimedesOptimizer
from aoa.search_spaces import Value, get_study_space
from aoa.studies import run_study
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.checkpoints.loading import build_network, create_predictor
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.data import Dataset, DataSource, load_dataset
from aoa.trainers.data.road_width import estimate_road_width
from aoa.trainers.devices import select_device
from aoa.trainers.errors import TrainingDivergedError
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models.pccau import ABLATIONS
from aoa.trainers.scores.confusion import ConfusionCounts
from aoa.trainers.scores.cost import measure_cost
from aoa.trainers.scores.tiles import Scene, select_validation_subset
from aoa.trainers.scores.validation import validate_predictor
from aoa.trainers.training.trainer import Trainer
from benchmarks.networks.runs import AOA_ANGLES, ORACLE, START, TUNED, UNTUNED, Run

# Scoring the whole splits would take a ResNet as long as its training.
TILE_SIZE, VALIDATION_TILE_COUNT, TEST_TILE_COUNT = 512, 4, 8
VARIANT_SETTINGS = {START: {}, AOA_ANGLES: {"trainable_angles": True, "angle_optimizer": "aoa"}, **ABLATIONS}


@cache
def load_benchmark_data(path: Path) -> tuple[Dataset, float, list[Scene], list[Scene]]:
    """Return the data set at `path`, its road width, and its validation and test tiles."""
    dataset = load_dataset(DataSource(str(path)))
    validation_tiles, test_tiles = (
        select_validation_subset(scenes, tile_count * TILE_SIZE**2, TILE_SIZE)
        for scenes, tile_count in ((dataset.val, VALIDATION_TILE_COUNT), (dataset.test, TEST_TILE_COUNT))
    )
    return dataset, estimate_road_width(dataset.train), validation_tiles, test_tiles


def select_parameters(run: Run, path: Path, road_width: float) -> dict[str, Value]:
    """Return the configuration of `run`. For a tuned one, this runs a study on the data at `path`."""
    compact = run.size == "compact"
    space = get_study_space(run.network, compact=compact, road_width=road_width, timeout=run.seconds)
    if run.variant == TUNED:
        options = {"timeout": run.tuning_seconds, "seed": run.seed, "device": run.device, "compact": compact}
        with tempfile.TemporaryDirectory() as directory:
            result = run_study(run.network, data=str(path), out=directory, quiet=True, **options)
        return {**space.start, **result.model_params}
    if run.variant == UNTUNED:
        return {**space.fixed, **space.start}
    return {**space.fixed, **space.initial_trials[-1], **VARIANT_SETTINGS[run.variant]}


def apply_connectivity_oracle(counts: ConfusionCounts) -> ConfusionCounts:
    """Return the counts of CoANet-UB, given CoANet's `counts`.

    The authors add to the mask each pixel whose nine connectivity channels sum to at least 0.9. The center channel of
    the true connectivity is the label itself, so exactly the false negatives become true positives.
    """
    return ConfusionCounts(counts.true_positive + counts.false_negative, counts.false_positive, 0, counts.true_negative)


def measure_run(run: Run, data_root: Path) -> dict[Run, dict]:
    """Return the result of `run`, preceded by the oracle's if the network is `coanet`. A diverged run scores 0."""
    dataset, road_width, validation_tiles, test_tiles = load_benchmark_data(data_root / run.data)
    parameters, device = select_parameters(run, data_root / run.data, road_width), select_device(run.device)
    hyperparameters, crop_size = split_parameters(parameters)[0], int(parameters["crop_size"])
    metadata = ModelMetadata(
        network=run.network,
        parameters=parameters,
        bands=dataset.bands,
        mean=dataset.mean,
        std=dataset.std,
        crop=crop_size,
    )
    torch.manual_seed(run.seed)
    network = build_network(metadata)
    crop_sampler = CropSampler(dataset, crop_size, device)
    trainer = Trainer(network, crop_sampler, hyperparameters, seed=run.seed, population_optimizer=ArchimedesOptimizer)
    result = measure_cost(network, len(dataset.bands), device)
    result |= {"tuned_parameters": json.dumps(parameters) if run.variant == TUNED else None}
    try:
        trainer.train(1)  # the first step compiles kernels and allocates memory, which is not timed
        start_time = time.process_time()
        trainer.train(deadline=time.time() + run.seconds, decay=True)
        result |= {"cpu_seconds": time.process_time() - start_time, "sample_count": trainer.samples_seen}
        predictor = create_predictor(network, metadata, device)
        validation = validate_predictor(predictor, validation_tiles)
        counts = validate_predictor(predictor, test_tiles, threshold=validation.threshold).counts
    except TrainingDivergedError:
        return {run: result | dict.fromkeys(["validation_iou", *ConfusionCounts().compute_metrics()], 0.0)}
    results = {run: {"validation_iou": validation.counts.iou, **counts.compute_metrics(), **result}}
    if run.network == "coanet":
        return {run._replace(variant=ORACLE): apply_connectivity_oracle(counts).compute_metrics()} | results
    return results
