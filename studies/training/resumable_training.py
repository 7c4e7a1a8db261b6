"""A trainer with its checkpoint and its cost."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from aoa.optimizer import ArchimedesOptimizer
from aoa.studies.config.budget import estimate_sample_seconds
from aoa.studies.errors import StopRequested
from aoa.studies.search.history import Measurement
from aoa.studies.storage.checkpoint_keys import CheckpointKey
from aoa.studies.training.context import TrainingContext
from aoa.trainers.checkpoints.metadata import ModelMetadata, ScheduleEntry
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models.network import Network
from aoa.trainers.scores.cost import count_training_flops
from aoa.trainers.training.angle_search import get_search_cost_factor
from aoa.trainers.training.trainer import Trainer

_MIN_TRAINING_TO_SAVING_RATIO = 30


class ResumableTraining:
    """Starts from the training state `key` if it is stored, and saves it periodically and when stopped.

    Args:
        context: The run, data, device and artifact store.
        metadata: The configuration. Its `samples` and `schedule` describe `network` as given.
        key: The name of the training state.
        network: Initial weights. By default a new network.
        on_save: Called after each checkpoint.

    Attributes:
        seconds: The training time so far, over all commands.
        schedule: The hyperparameter changes so far.
        move_gains: By the index of a final segment, the gain of each move in each of its generations.
    """

    def __init__(
        self,
        context: TrainingContext,
        metadata: ModelMetadata,
        key: CheckpointKey,
        *,
        network: Network | None = None,
        on_save: Callable[[], None] = lambda: None,
    ) -> None:
        self.context, self.initial_metadata, self.key, self.on_save = context, metadata, key, on_save
        stored = context.artifacts.read(key.name)
        if network is None:
            network = context.create_network(metadata, skip_pretrained=stored is not None)
        hyperparameters, _ = split_parameters(metadata.parameters)
        seed = context.run_config.seed + (metadata.samples << 32)  # a continued model sees other crops
        self.trainer = Trainer(
            network, context.crop_sampler, hyperparameters, seed=seed, population_optimizer=ArchimedesOptimizer
        )
        self.seconds, self.schedule = 0.0, metadata.schedule
        self.move_gains: dict[str, list[list[float]]] = {}
        self.set_schedule(metadata.schedule)
        if stored:
            self.load_state(*deserialize_checkpoint(stored))
        self._saved_step = self.trainer.step
        self._next_save_time = time.monotonic() + context.checkpoint_seconds

    @cached_property
    def cost_per_sample(self) -> float:
        """The cost of one sample, where the run's `cost_unit` is not seconds."""
        run_config, metadata = self.context.run_config, self.initial_metadata
        if run_config.cost_unit != "flops":
            return 1.0
        images = torch.zeros(1, len(metadata.bands), metadata.crop, metadata.crop, device=self.context.device)
        flops = count_training_flops(self.trainer.network, images, split_parameters(metadata.parameters)[0].batch_size)
        seconds = estimate_sample_seconds(flops, metadata.crop, on_gpu=False)
        return seconds * get_search_cost_factor(self.trainer.network) / run_config.reference_sample_seconds

    @property
    def cost(self) -> float:
        """The cumulative cost, in the run's `cost_unit`."""
        return self.seconds if self._is_timed else self.trainer.samples_seen * self.cost_per_sample

    @property
    def metadata(self) -> ModelMetadata:
        """The metadata of the current weights, without scores."""
        sample_count = self.initial_metadata.samples + self.trainer.samples_seen
        changes = {"samples": sample_count, "schedule": self.schedule, "discarded_iou": None}
        return self.initial_metadata.model_copy(update=changes)

    @property
    def _is_timed(self) -> bool:
        return self.context.run_config.cost_unit == "seconds"

    def set_schedule(self, schedule: tuple[ScheduleEntry, ...]) -> None:
        """Record `schedule`, and train with the hyperparameters of its last entry from now on."""
        self.schedule = schedule
        if schedule:
            changes: dict[str, Any] = schedule[-1].parameters
            self.trainer.set_hyperparameters(replace(self.trainer.hyperparameters, **changes))

    def train(
        self,
        cost: float = math.inf,
        sample_count: float = math.inf,
        deadline: float = math.inf,
        *,
        decay: bool = False,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        """Train until the cumulative `cost` or `sample_count`, or the `deadline`, whichever comes first.

        With `decay`, the learning rate reaches zero at that point.
        """
        if self._is_timed:
            deadline = min(deadline, time.time() + cost - self.seconds)
        elif cost < math.inf:
            sample_count = min(sample_count, cost / self.cost_per_sample)
        earlier_seconds, started = self.seconds, time.monotonic()

        def finish_step() -> None:
            self.seconds = earlier_seconds + time.monotonic() - started
            after_step()
            self.context.raise_if_stopped()
            if time.monotonic() >= self._next_save_time:
                self.save()

        try:
            self.trainer.train(sample_count, deadline=deadline, decay=decay, after_step=finish_step)
        except StopRequested:
            self.save()
            raise

    def measure(self, cost: float) -> tuple[Measurement, ModelMetadata]:
        """Score the averaged weights on the validation subset, as the result at the nominal `cost`."""
        try:
            with self.trainer.use_averaged_weights() as network:
                metadata, tile_counts = self.context.evaluator.evaluate_subset(network, self.metadata)
        except StopRequested:
            self.save()
            raise
        measurement = Measurement(
            cost=cost,
            sample_count=self.trainer.samples_seen,
            seconds=round(self.seconds, 4),
            score=metadata.validation["iou"],
            tile_counts=tile_counts,
        )
        return measurement, metadata

    def get_state(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Return everything that resuming needs: tensors, which are not copies, and JSON values."""
        tensors, values = self.trainer.get_state()
        schedule = [entry.model_dump() for entry in self.schedule]
        return tensors, values | {"seconds": self.seconds, "schedule": schedule, "move_gains": self.move_gains}

    def load_state(self, tensors: Mapping[str, torch.Tensor], values: Mapping[str, Any]) -> None:
        """Continue from a result of `get_state`."""
        self.set_schedule(tuple(map(ScheduleEntry.model_validate, values.get("schedule", ()))))
        self.trainer.load_state(tensors, values)
        self.seconds, self.move_gains = values["seconds"], dict(values.get("move_gains", {}))

    def save(self) -> None:
        """Store the training state, unless it is stored already."""
        if self.trainer.step == self._saved_step:
            return
        started = time.monotonic()
        self.context.artifacts.write(self.key.name, serialize_checkpoint(*self.get_state()))
        self._saved_step, now = self.trainer.step, time.monotonic()
        interval = max(self.context.checkpoint_seconds, _MIN_TRAINING_TO_SAVING_RATIO * (now - started))
        self._next_save_time = now + interval
        self.on_save()
