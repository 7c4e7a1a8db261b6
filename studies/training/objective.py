"""The objective of a road-segmentation study: it trains the tasks that a worker claims."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import optuna
import torch

from aoa.studies.config.run_config import RunConfig, create_metadata
from aoa.studies.errors import DeviceError
from aoa.studies.execution.worker import Parameters, Worker
from aoa.studies.search.history import Measurement, Segment
from aoa.studies.search.pruner import PRUNING_FRACTION
from aoa.studies.search.strategy import FinalLimits
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, MODEL, STATE, CheckpointKey, offer_final_model, write_model
from aoa.studies.training.adaptation import adapt_hyperparameters
from aoa.studies.training.context import TrainingContext
from aoa.studies.training.final_training import plan_scoring, run_final_training
from aoa.studies.training.initial_model import read_initial_weights, select_fallback_model
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.checkpoints.serialization import serialize_model
from aoa.trainers.data import Dataset, StoredSplit, load_dataset
from aoa.trainers.devices import list_devices
from aoa.trainers.errors import InputError
from aoa.trainers.models.custom import ModelFactory

_MEASUREMENTS_PER_RUNG = 2  # during the final training, for its learning curve


@dataclass(frozen=True)
class RoadTask:
    """What is sent to a worker, which calls it to create its objective."""

    run_config: RunConfig
    dataset: Dataset | None  # pickled as a reference to the cache; None where the worker must read the files itself
    model_factory: ModelFactory | None
    device: str
    search_thread_count: int | None
    total_thread_count: int | None
    checkpoint_seconds: float
    split: StoredSplit | None = None  # for a worker that reads the files itself

    def __call__(self, worker: Worker) -> "RoadObjective":
        return RoadObjective(self, worker)

    def load_dataset(self) -> Dataset:
        """Return the run's dataset. A cluster's worker decodes and verifies its own copy."""
        if self.dataset is not None:
            return self.dataset
        assert self.run_config.source is not None
        dataset = load_dataset(self.run_config.source, split=self.split)
        if dataset.fingerprint != self.run_config.fingerprint:
            raise InputError(f"A worker's copy of {self.run_config.data_name} differs from the command's.")
        return dataset


class RoadObjective:
    """Implements `aoa.studies.execution.worker.Objective`."""

    def __init__(self, task: RoadTask, worker: Worker) -> None:
        self._task, self._worker, self._artifacts = task, worker, worker.connection.artifacts
        devices = list_devices(task.device)
        device = torch.device(devices[worker.device_index % len(devices)])
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self._context = TrainingContext(
            task.run_config,
            task.load_dataset(),
            device,
            task.model_factory,
            self._artifacts,
            worker.raise_if_stopped,
            task.checkpoint_seconds,
            read_initial_weights(self._artifacts) if task.run_config.init_from else None,
        )

    def run_trial(self, trial: optuna.Trial, parameters: Parameters) -> Measurement:
        trial.set_user_attr("device", str(self._context.device))
        with self._open_training(trial.number, parameters, self._task.search_thread_count) as training:
            try:
                return self._train_with_pruning(trial, training)
            finally:
                trial.set_user_attr("training_seconds", round(training.seconds, 3))
                if training.trainer.micro_batch_size < training.trainer.hyperparameters.batch_size:
                    trial.set_user_attr("micro_batch", training.trainer.micro_batch_size)

    def continue_trial(self, segment: Segment, parameters: Parameters) -> Measurement:
        assert segment.end_cost is not None
        with self._open_training(segment.trial, parameters, self._task.search_thread_count) as training:
            return self._train_to_rung(training, segment.end_cost)

    def finish_trial(
        self, segment: Segment, parameters: Parameters, limits: FinalLimits, record: Callable[[Measurement], None]
    ) -> None:
        # The other workers are idle now, so this one takes their threads.
        with self._open_training(segment.trial, parameters, self._task.total_thread_count) as training:
            plan = plan_scoring(training, self._worker.job.budget.deadlines.end)

            def train() -> ModelMetadata:
                if self._context.run_config.adapt:
                    adapt_hyperparameters(training, segment, limits, plan.training_deadline)
                record_curve = self._create_curve_recorder(training, segment, record)
                training.train(
                    limits.cost, limits.sample_count, plan.training_deadline, decay=True, after_step=record_curve
                )
                training.save()
                measurement, metadata = training.measure(max(training.cost, segment.start_cost))
                record(measurement)
                return metadata

            trial_model = self._artifacts.read(CheckpointKey(segment.trial, MODEL).name)
            previous_model = select_fallback_model(training, trial_model)
            model, preview = run_final_training(training, train, previous_model, plan)
            offer_final_model(self._artifacts, CheckpointKey(segment.trial, FINAL_MODEL), model, preview)

    @contextmanager
    def _open_training(
        self, number: int, parameters: Parameters, thread_count: int | None
    ) -> Iterator[ResumableTraining]:
        context = self._context
        gc.collect()  # a failed trial's traceback holds its tensors in a cycle
        if context.device.type == "cuda":
            torch.cuda.empty_cache()
        if thread_count:
            torch.set_num_threads(thread_count)
        metadata = create_metadata(context.run_config, context.dataset, parameters, number)
        try:
            key = CheckpointKey(number, STATE)
            yield ResumableTraining(context, metadata, key, on_save=self._worker.reset_crash_count)
        except torch.AcceleratorError as error:
            raise DeviceError(str(error)) from error

    def _train_with_pruning(self, trial: optuna.Trial, training: ResumableTraining) -> Measurement:
        run_config = self._context.run_config
        frozen_trial = self._worker.history.refresh().trials[trial.number]
        steps_per_cost = 1000 if run_config.cost_unit == "seconds" else 1  # Optuna's steps are integers
        pruning_cost = PRUNING_FRACTION * run_config.trial_cost
        step = round(pruning_cost * steps_per_cost)
        if run_config.prune and step not in frozen_trial.intermediate_values:
            training.train(pruning_cost)
            trial.report(training.measure(pruning_cost)[0].score, step)
        is_past_pruning = round(run_config.trial_cost * steps_per_cost) in frozen_trial.intermediate_values
        if not is_past_pruning and trial.should_prune():
            raise optuna.TrialPruned
        measurement = self._train_to_rung(training, run_config.trial_cost)
        if not is_past_pruning:
            trial.report(measurement.score, round(run_config.trial_cost * steps_per_cost))
        return measurement

    def _train_to_rung(self, training: ResumableTraining, cost: float) -> Measurement:
        """Also store the averaged weights, so that a stopped study has a model to deliver."""
        training.train(cost)
        training.save()
        measurement, metadata = training.measure(cost)
        segments = self._worker.history.refresh().get_segments()
        is_best = all(measurement.score >= other.score for segment in segments for other in segment.measurements)
        with training.trainer.use_averaged_weights() as network:
            preview = self._context.evaluator.render_preview(network, metadata) if is_best else None
            model = serialize_model(network, metadata)
        write_model(self._artifacts, CheckpointKey(metadata.trial, MODEL), model, preview)
        return measurement

    def _create_curve_recorder(
        self, training: ResumableTraining, segment: Segment, record: Callable[[Measurement], None]
    ) -> Callable[[], None]:
        """Return a callback for each step. It measures at every rung, so that an extended study can compare there."""
        trial_cost = self._context.run_config.trial_cost
        recorded_cost = segment.measurements[-1].cost if segment.measurements else segment.start_cost
        # Points that the training passed long ago, as a migrated one has, cannot be measured any more.
        cost = max(recorded_cost, training.cost / 2 ** (1 / _MEASUREMENTS_PER_RUNG))
        position = math.floor(_MEASUREMENTS_PER_RUNG * math.log2(cost / trial_cost) + 1e-6) + 1
        next_cost = trial_cost * 2 ** (position / _MEASUREMENTS_PER_RUNG)

        def record_curve() -> None:
            nonlocal next_cost
            if training.cost >= next_cost:
                record(training.measure(next_cost)[0])
                next_cost *= 2 ** (1 / _MEASUREMENTS_PER_RUNG)

        return record_curve
