"""`--adapt`: forks a training, moves the forks' hyperparameters, keeps the best values and averages the weights."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from aoa.studies.search.history import Measurement, Segment, estimate_paired_standard_error
from aoa.studies.search.moves import GENERATION_COUNT, MOVE_COUNT, get_mutable_parameters, propose_moves
from aoa.studies.search.strategy import FinalLimits
from aoa.studies.storage.checkpoint_keys import CheckpointKey, delete_checkpoint
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.checkpoints.metadata import ScheduleEntry
from aoa.trainers.errors import TrainingDivergedError

_ADAPTATION_FRACTION = 0.5  # of the final training; its decay follows
_FORK_PREFIX = "fork-"
_FAILED_GAIN = -1.0


@dataclass(frozen=True)
class _ForkResult:
    tensors: dict[str, torch.Tensor]
    values: dict[str, Any]
    measurement: Measurement


def adapt_hyperparameters(training: ResumableTraining, segment: Segment, limits: FinalLimits, deadline: float) -> None:
    """Spend the first part of the final training `segment`, which ends at `limits` or `deadline`, on generations."""
    context = training.context
    parameters = get_mutable_parameters(context.run_config.space)
    gains = training.move_gains.setdefault(str(segment.index), [])
    while parameters and len(gains) < GENERATION_COUNT:
        current = {name: getattr(training.trainer.hyperparameters, name) for name in parameters}
        moves = propose_moves(parameters, current, gains, context.run_config.seed + segment.index)
        fraction = 1 / (GENERATION_COUNT / _ADAPTATION_FRACTION - len(gains)) / (1 + MOVE_COUNT)
        if fraction * (limits.sample_count - training.trainer.samples_seen) < 1 or limits.cost <= training.cost:
            break
        seconds = fraction * (deadline - time.time())
        control, *moved = (
            _train_fork(training, f"{segment.index}-{len(gains)}-{index}", index, values, limits, fraction, seconds)
            for index, values in enumerate([{}, *moves])
        )
        if control is None:
            raise TrainingDivergedError("The loss is not finite in the fork with unchanged hyperparameters.")
        gains.append([fork.measurement.score - control.measurement.score if fork else _FAILED_GAIN for fork in moved])
        _merge_forks(training, control, [fork for fork in moved if fork])
        training.move_gains[str(segment.index)] = gains
        training.save()
        for key in CheckpointKey.parse_all(context.artifacts.list_names()):
            if key.owner == segment.trial and key.kind.startswith(_FORK_PREFIX):
                delete_checkpoint(context.artifacts, key)


def _train_fork(
    parent: ResumableTraining,
    name: str,
    index: int,
    values: dict[str, float],
    limits: FinalLimits,
    fraction: float,
    seconds: float,
) -> _ForkResult | None:
    """Train a copy of `parent` with `values` for `fraction` of the remaining budget. Return None if it diverges."""
    key = replace(parent.key, kind=_FORK_PREFIX + name)
    fork = ResumableTraining(parent.context, parent.initial_metadata, key, on_save=parent.on_save)
    if fork.trainer.step == 0:
        fork.load_state(*parent.get_state())
        if values:
            fork.set_schedule((*parent.schedule, ScheduleEntry(samples=parent.metadata.samples, parameters=values)))
    # Each fork sees other crops, so that their average has learned from all of them.
    fork.trainer.set_hyperparameters(fork.trainer.hyperparameters, seed=parent.trainer.seed + (index << 64))
    cost, sample_count = parent.cost, parent.trainer.samples_seen
    with suppress(TrainingDivergedError):
        fork.train(
            cost + fraction * (limits.cost - cost),
            sample_count + fraction * (limits.sample_count - sample_count),
            time.time() + seconds - (fork.seconds - parent.seconds),
        )
        fork.save()
        measurement, _ = fork.measure(fork.cost)
        return _ForkResult(*fork.get_state(), measurement)
    return None


def _merge_forks(training: ResumableTraining, control: _ForkResult, moved: list[_ForkResult]) -> None:
    """Continue `training` from the selected fork, or from the forks' mean weights if those score higher."""
    forks = [control, *moved]
    best = max(forks, key=lambda fork: fork.measurement.score)
    noise = estimate_paired_standard_error(best.measurement.tile_counts, control.measurement.tile_counts)
    selected = best if best.measurement.score - control.measurement.score > noise else control
    _, start = training.get_state()
    # The discarded forks' work is part of the cost.
    totals = {
        name: start[name] + sum(fork.values[name] - start[name] for fork in forks)
        for name in ("step", "samples_seen", "seconds")
    }
    mean_weights = {
        name: torch.stack([fork.tensors[name] for fork in forks]).mean(dim=0)
        for name, tensor in selected.tensors.items()
        if tensor.is_floating_point() and not name.startswith("optimizer/")
    }
    training.load_state(selected.tensors | mean_weights, selected.values | totals)
    # Not `training.measure`, which would save this tentative state if the command stopped.
    with training.trainer.use_averaged_weights() as network:
        metadata, _ = training.context.evaluator.evaluate_subset(network, training.metadata)
    if metadata.validation["iou"] < selected.measurement.score:
        training.load_state(selected.tensors, selected.values | totals)
