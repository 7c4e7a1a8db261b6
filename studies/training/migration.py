"""Converts a format-1 study, which kept its stage in checkpoint names, to segments and per-trial training states."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import optuna

from aoa.studies.config.run_config import RunConfig
from aoa.studies.search.history import Measurement, SearchHistory, Segment
from aoa.studies.search.trial_queries import get_score, is_trained
from aoa.studies.storage.base import ArtifactStore, StudyConnection
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, MODEL, STATE, CheckpointKey, list_checkpoints
from aoa.trainers.checkpoints.metadata import read_header, read_metadata
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint
from aoa.trainers.hyperparameters import split_parameters
from aoa.trial_timing import get_finished_trials, get_training_seconds

# The final selection's state and model for a candidate trial, and the state of the final training.
_FORMAT_1_NAME = re.compile(
    r"(?P<best>\d+)\.(?:play-off-(?P<candidate>\d+)(?P<stage>|-state|-final-state)|final-state)\.safetensors"
)


@dataclass(frozen=True)
class _Weights:
    """A format-1 checkpoint of `trial`, whose weights have seen `sample_count` samples in all."""

    name: str
    trial: int
    sample_count: int
    is_final_training: bool = False


def migrate_study(connection: StudyConnection, study: optuna.Study, run_config: RunConfig) -> None:
    """Give each trained trial a measurement, and a training state with its most trained weights.

    `run_config` is the stored one. A format-1 checkpoint is deleted only after everything has been converted, so
    the function can be killed and repeated.
    """
    artifacts = connection.artifacts
    with connection.locks.hold():
        history = SearchHistory(study)
        trials = [trial for trial in history.trials if is_trained(trial) and not history.get_segments(trial.number)]
        if trials and run_config.cost_unit == "samples":
            checkpoints = sorted(_list_weights(artifacts, history, run_config), key=lambda each: each.sample_count)
            for trial in trials:
                seconds = max(get_training_seconds(trial), 1e-3)
                measurement = Measurement(
                    cost=run_config.samples, sample_count=run_config.samples, seconds=seconds, score=get_score(trial)
                )
                for weights in [each for each in checkpoints if each.trial == trial.number][-1:]:
                    total_seconds = seconds * weights.sample_count / run_config.samples
                    _write_state(artifacts, weights, _get_batch_size(run_config, trial), total_seconds)
                    if weights.is_final_training:
                        final = _create_final_segment(artifacts, history, weights, measurement)
                        history.write_segment(final.replace(requested_sample_count=run_config.final_samples))
                history.write_segment(
                    Segment(
                        trial=trial.number,
                        index=0,
                        end_cost=measurement.cost,
                        state="complete",
                        measurements=(measurement,),
                    )
                )
        for name in filter(_FORMAT_1_NAME.fullmatch, artifacts.list_names()):
            artifacts.delete(name)


def _list_weights(artifacts: ArtifactStore, history: SearchHistory, run_config: RunConfig) -> Iterator[_Weights]:
    for key in [*list_checkpoints(artifacts, MODEL), *list_checkpoints(artifacts, FINAL_MODEL)]:
        if isinstance(key.owner, int) and (model := artifacts.read(key.name)):
            metadata = read_metadata(model)
            yield _Weights(key.name, metadata.trial, metadata.samples, key.kind == FINAL_MODEL)
    for match in filter(None, map(_FORMAT_1_NAME.fullmatch, artifacts.list_names())):
        if (content := artifacts.read(match.string)) is None:
            continue
        trial, header = int(match["candidate"] or match["best"]), read_header(content)
        if "step" not in header:
            yield _Weights(match.string, trial, header["samples"])
            continue
        # A training state counts its steps from the model that it continues.
        is_after_selection = match["stage"] == "-final-state"
        origin = artifacts.read(match.string.replace("-final-state", "")) if is_after_selection else None
        sample_count = read_metadata(origin).samples if origin else run_config.samples
        sample_count += header["step"] * _get_batch_size(run_config, history.trials[trial])
        yield _Weights(match.string, trial, sample_count, match.string.endswith("final-state.safetensors"))


def _get_batch_size(run_config: RunConfig, trial: optuna.trial.FrozenTrial) -> int:
    return split_parameters({**run_config.space.fixed, **trial.params})[0].batch_size


def _write_state(artifacts: ArtifactStore, weights: _Weights, batch_size: int, seconds: float) -> None:
    tensors, header = deserialize_checkpoint(artifacts.read(weights.name) or b"")
    if "step" not in header:
        tensors = {f"network/{name}": tensor for name, tensor in tensors.items()}
    step = weights.sample_count // batch_size
    # The learning rate had decayed, so it warms up again.
    values = {"step": step, "samples_seen": weights.sample_count, "warmup_start_step": step, "seconds": seconds}
    values |= {"micro_batch": header.get("micro_batch", batch_size), "scaler": header.get("scaler", {})}
    state = serialize_checkpoint(tensors, values)
    artifacts.write(CheckpointKey(weights.trial, STATE).name, state)


def _create_final_segment(
    artifacts: ArtifactStore, history: SearchHistory, weights: _Weights, first: Measurement
) -> Segment:
    segment = Segment(
        trial=weights.trial,
        index=1,
        end_cost=None,
        start_cost=first.cost,
        start_sample_count=first.sample_count,
        finished_trial_count=len(get_finished_trials(history.trials)),
    )
    if _FORMAT_1_NAME.fullmatch(weights.name):
        return segment
    sample_count = weights.sample_count
    last = Measurement(
        cost=sample_count,
        sample_count=sample_count,
        seconds=first.seconds * sample_count / first.sample_count,
        score=read_metadata(artifacts.read(weights.name) or b"").validation["iou"],
    )
    return segment.replace(state="complete", measurements=(last,))
