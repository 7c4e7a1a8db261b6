"""The peer: Optuna's TPE and Hyperband on our trainer, which then trains its best trial for the rest of the time.

It has the study's space, first trial, validation subset, weight averaging and final decay, and keeps the optimizer
state of its best trial. It writes no checkpoints or reports, and scores the whole splits after its time is up.
"""

import math
import time

import optuna
import torch

from aoa import ArchimedesOptimizer
from aoa.studies.config.options import resolve_options
from aoa.studies.config.resolution import resolve_run_config
from aoa.studies.config.run_config import create_metadata
from aoa.studies.training.evaluator import Evaluator
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.data import load_dataset
from aoa.trainers.errors import TrainingDivergedError
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models.custom import resolve_model_factory
from aoa.trainers.training.trainer import Trainer

SEARCH_FRACTION = 0.5
RESOURCES = (1, 3, 9)  # Hyperband's rungs
SECONDS_PER_RESOURCE = 1 / 240  # of the timeout


def run_peer(options: dict, start_time: float) -> dict:
    """Return the scores of the peer's model, for the keywords `options` of `run_study`."""
    study_options, device = resolve_options(options), torch.device("cpu")
    dataset, factory = load_dataset(study_options.source), resolve_model_factory(study_options.model)
    config = resolve_run_config(
        study_options, None, dataset=dataset, source=None, model_factory=factory, on_gpu=False, storage=None
    )
    evaluator, timeout = Evaluator(config, dataset, device, lambda: None), options["timeout"]
    crop_sampler, best = CropSampler(dataset, config.space.crop, device), {"score": -math.inf}

    def train_trial(trial: optuna.Trial) -> float:
        metadata = create_metadata(config, dataset, config.space.suggest(trial), trial.number)
        torch.manual_seed(config.seed)
        network, hyperparameters = build_network(metadata, factory), split_parameters(metadata.parameters)[0]
        trainer = Trainer(
            network, crop_sampler, hyperparameters, seed=config.seed, population_optimizer=ArchimedesOptimizer
        )
        for previous, resource in zip((0, *RESOURCES), RESOURCES, strict=False):
            try:
                trainer.train(deadline=time.time() + (resource - previous) * SECONDS_PER_RESOURCE * timeout)
                with trainer.use_averaged_weights():
                    score = evaluator.evaluate_subset(network, metadata)[0].validation["iou"]
            except TrainingDivergedError:
                return 0.0
            trial.report(score, resource)
            if resource < RESOURCES[-1] and trial.should_prune():
                raise optuna.TrialPruned
        if score > best["score"]:
            best.update(score=score, trainer=trainer, metadata=metadata)
        return score

    study = optuna.create_study(
        study_name="peer",  # Hyperband assigns brackets by a hash of the name
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=config.seed),
        pruner=optuna.pruners.HyperbandPruner(RESOURCES[0], RESOURCES[-1], reduction_factor=3),
    )
    study.enqueue_trial(config.space.start)
    study.optimize(train_trial, timeout=start_time + SEARCH_FRACTION * timeout - time.time())
    trainer = best["trainer"]
    trainer.train(deadline=start_time + timeout, decay=True)
    seconds = time.time() - start_time
    metadata, _ = evaluator.evaluate_validation(trainer.network, best["metadata"])
    metadata = evaluator.evaluate_test(trainer.network, metadata)
    return {
        "validation_iou": metadata.validation["iou"],
        "test_iou": metadata.test["iou"],
        "seconds": seconds,
        "trial_count": len(study.trials),
        "delivered": f"own trial {metadata.trial}",
        "sample_count": trainer.samples_seen,
    }
