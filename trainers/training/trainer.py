"""The training loop, for every network and device. It can stop after any step and resume bit for bit."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from aoa.trainers import devices
from aoa.trainers.batching.batch_loader import BatchLoader
from aoa.trainers.batching.crop_sampler import Batch, CropSampler
from aoa.trainers.errors import TrainingDivergedError
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.models.network import Network
from aoa.trainers.optimizers.functional import FunctionalOptimizer
from aoa.trainers.training.angle_search import SEARCH_INTERVAL, AngleSearch, PopulationOptimizer, find_searched_layers
from aoa.trainers.training.averaging import WeightAverage
from aoa.trainers.training.cuda_graph import CapturedStep
from aoa.trainers.training.losses import compute_road_loss
from aoa.trainers.training.schedule import LearningRateSchedule

_LOSS_CHECK_INTERVAL = 16  # in steps, because reading the loss synchronizes with the device
_EAGER_STEPS_BEFORE_CAPTURE = 2  # they select the kernels and allocate the optimizer state
_MAX_NORM_MOMENTUM, _NORM_WINDOW_SAMPLES, _NORM_WARMUP_STEPS = 0.1, 256, 4


def _halve_after_out_of_memory(batch_size: int, error: Exception) -> int:
    """Return the batch size to retry with, or raise `error` if a smaller batch cannot avoid it."""
    if batch_size == 1 or not devices.is_out_of_memory(error):
        raise error
    return (batch_size + 1) // 2


class Trainer:
    """Trains a network in place.

    Args:
        network: The network, which is moved to the device of `crop_sampler`.
        crop_sampler: The source of training crops.
        hyperparameters: The optimizer, batch size and loss.
        seed: With the step index, determines each step's batch and dropout.
        population_optimizer: `aoa.ArchimedesOptimizer`. Required if the network has `angle_optimizer="aoa"`.
    """

    def __init__(
        self,
        network: Network,
        crop_sampler: CropSampler,
        hyperparameters: TrainingHyperparameters,
        *,
        seed: int,
        population_optimizer: type[PopulationOptimizer] | None = None,
    ) -> None:
        self._angle_search = None
        if find_searched_layers(network):
            if population_optimizer is None:
                raise ValueError('angle_optimizer="aoa" requires population_optimizer=aoa.ArchimedesOptimizer.')
            self._angle_search = AngleSearch(network, population_optimizer)
        self.device = crop_sampler.device
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.hyperparameters, self.seed = hyperparameters, seed
        self.step = self.samples_seen = 0
        self.micro_batch_size = hyperparameters.batch_size  # halved after each out-of-memory error
        self._crop_sampler = crop_sampler
        self._schedule = LearningRateSchedule()
        self._average = WeightAverage(self.network)
        self._optimizer = FunctionalOptimizer(network.named_parameters(), hyperparameters)
        self._batch_norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        scales_loss = devices.get_autocast_dtype(self.device) == torch.float16
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=scales_loss)
        # Loss scaling synchronizes with the GPU, which a CUDA graph cannot do.
        self._can_capture = self.device.type == "cuda" and network.capturable and not scales_loss
        self._captured_step: CapturedStep | None = None
        self._eager_step_count = 0
        self.set_hyperparameters(hyperparameters)

    def set_hyperparameters(self, hyperparameters: TrainingHyperparameters, seed: int | None = None) -> None:
        """Continue with `hyperparameters`, whose `optimizer` must be unchanged, and optionally with another `seed`."""
        if self.micro_batch_size == self.hyperparameters.batch_size:
            self.micro_batch_size = hyperparameters.batch_size
        self.micro_batch_size = min(self.micro_batch_size, hyperparameters.batch_size)
        self.hyperparameters = self._optimizer.hyperparameters = hyperparameters
        crop_sampler = self._crop_sampler.configure(hyperparameters.crop_size, hyperparameters.augmentation_strength)
        self.batch_loader = BatchLoader(crop_sampler, hyperparameters.batch_size, self.seed if seed is None else seed)
        self._captured_step, self._eager_step_count = None, 0

    def train(
        self,
        sample_count: float = inf,
        *,
        deadline: float = inf,
        decay: bool = False,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        """Train from the current step. A new trainer takes at least one.

        Args:
            sample_count: The value of `samples_seen` at which to stop, to the nearest batch.
            deadline: A `time.time` value at which to stop, if that is earlier.
            decay: Whether the learning rate decays to zero at that point, or stays constant.
            after_step: Called after each step.

        Raises:
            TrainingDivergedError: If the loss is not finite.
        """
        first_step, start_time = self.step, time.time()
        max_step = first_step + (sample_count - self.samples_seen) / self.hyperparameters.batch_size
        max_step = max(max_step if max_step == inf else int(max_step + 0.5), 1)
        end_step = max_step if start_time < deadline else 1
        if first_step >= end_step:
            return
        self._schedule.begin_phase(first_step, decay=decay)
        self.network.train()
        loss_sum = torch.zeros((), device=self.device)
        try:
            with devices.fork_random_state(self.device):
                while self.step < end_step:
                    loss_sum += self.run_step(self._schedule.get_factor(self.step, end_step))
                    if self.step % _LOSS_CHECK_INTERVAL == 0 and not loss_sum.isfinite():
                        break
                    if deadline < inf:
                        now = time.time()
                        remaining_seconds, elapsed_seconds = max(deadline - now, 0), max(now - start_time, 1e-3)
                        remaining_steps = int((self.step - first_step) * remaining_seconds / elapsed_seconds)
                        end_step = min(max_step, self.step + remaining_steps)
                    if decay and self.step >= end_step:
                        self._schedule.is_annealed = True
                        self._average.reset()
                    after_step()
        finally:
            self._captured_step = None  # validation may need the graph's memory
        if not loss_sum.isfinite():
            raise TrainingDivergedError(f"The loss is not finite after {self.samples_seen} samples.")

    def run_step(self, learning_rate_factor: float = 1.0) -> Tensor:
        """Run one optimizer step at `learning_rate_factor` times the learning rate, and return its loss."""
        use_graph = self._can_capture and self._eager_step_count >= _EAGER_STEPS_BEFORE_CAPTURE
        run = self._run_captured_step if use_graph else self._run_eager_step
        learning_rate = self.hyperparameters.learning_rate * learning_rate_factor
        loss = run(learning_rate, self._get_norm_momentum(learning_rate_factor))
        if self._angle_search and self.step % SEARCH_INTERVAL == 0:
            self._search_angles(self._angle_search, learning_rate_factor)
        self.step += 1
        self.samples_seen += self.hyperparameters.batch_size
        self._average.update(self.step)
        return loss

    @contextmanager
    def use_averaged_weights(self) -> Iterator[Network]:
        """Yield the network with the weights to score and store: their moving average, or the end of a decay."""
        with self._average.apply():
            yield self.network

    def _search_angles(self, search: AngleSearch, learning_rate_factor: float) -> None:
        """Run `search` outside the CUDA graph, which reads the angles from the same memory on each replay."""
        (batch, seed), crop_count = self.batch_loader[self.step], self.micro_batch_size
        while True:
            try:
                crops = Batch(*(tensor[:crop_count] for tensor in batch))
                return search.update_angles(crops, self.hyperparameters.dice_weight, learning_rate_factor, seed)
            except (RuntimeError, MemoryError) as error:
                crop_count = _halve_after_out_of_memory(crop_count, error)

    def _get_norm_momentum(self, learning_rate_factor: float) -> float:
        # As the learning rate decays, batch norm averages over more batches: ten small ones give noisy statistics.
        window_momentum = self.hyperparameters.batch_size / _NORM_WINDOW_SAMPLES
        momentum = min(_MAX_NORM_MOMENTUM, max(_MAX_NORM_MOMENTUM * learning_rate_factor, window_momentum))
        # Early steps overwrite the initial statistics, or an early score would depend mainly on the step count.
        return max(momentum, _NORM_WARMUP_STEPS / (_NORM_WARMUP_STEPS + self.step))

    def _load_batch_and_seed(self) -> Batch:
        batch, seed = self.batch_loader[self.step]
        devices.seed_device(self.device, seed)
        return batch

    def _run_captured_step(self, learning_rate: float, norm_momentum: float) -> Tensor:
        try:
            batch = self._load_batch_and_seed()
            if self._captured_step is None:
                self._captured_step = CapturedStep(self._update_weights, batch, self._batch_norms)
            return self._captured_step(batch, learning_rate, norm_momentum)
        except RuntimeError:  # a graph can need more memory, and an encoder may use operations that cannot be captured
            self._can_capture, self._captured_step = False, None
        return self._run_eager_step(learning_rate, norm_momentum)

    def _update_weights(self, batch: Batch, learning_rate: Tensor) -> Tensor:
        """Run the operations that a CUDA graph captures."""
        loss = self._accumulate_gradients(batch)
        self._optimizer.step(learning_rate)
        self._optimizer.zero_grad()  # or the gradients would keep the graph's memory allocated
        return loss

    def _run_eager_step(self, learning_rate: float, norm_momentum: float) -> Tensor:
        for norm in self._batch_norms:
            norm.momentum = norm_momentum
        while True:
            try:
                loss = self._accumulate_gradients(self._load_batch_and_seed())
                break
            except (RuntimeError, MemoryError) as error:
                self.micro_batch_size = _halve_after_out_of_memory(self.micro_batch_size, error)
        self._scaler.step(self._optimizer, learning_rate)  # type: ignore[arg-type]
        self._scaler.update()
        self._eager_step_count += 1
        return loss

    def _accumulate_gradients(self, batch: Batch) -> Tensor:
        self._optimizer.zero_grad()
        batch_loss = torch.zeros((), device=self.device)
        for images, road, valid in zip(*(tensor.split(self.micro_batch_size) for tensor in batch), strict=True):
            with devices.autocast(self.device):
                logits, auxiliary_loss = self.network.training_outputs(images, road, valid)
            loss = compute_road_loss(logits, road, valid, self.hyperparameters.dice_weight) + auxiliary_loss
            loss = loss * (len(images) / self.hyperparameters.batch_size)
            self._scaler.scale(loss).backward()
            batch_loss += loss.detach()
        return batch_loss

    def _get_components(self) -> dict[str, Network | FunctionalOptimizer | WeightAverage]:
        """Return the objects that have a state dict, by the prefix of their checkpoint keys."""
        return {"network/": self.network, "optimizer/": self._optimizer, "average/": self._average}

    def get_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the tensors, which are not copies, and the JSON values that `load_state` needs to resume training."""
        tensors = {
            prefix + name: tensor
            for prefix, component in self._get_components().items()
            for name, tensor in component.state_dict().items()
        }
        progress = {"step": self.step, "samples_seen": self.samples_seen, **asdict(self._schedule)}
        return tensors, progress | {"micro_batch": self.micro_batch_size, "scaler": self._scaler.state_dict()}

    def load_state(self, tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> None:
        """Restore the `tensors` and `values` that `get_state` returned. Format 1 has no average and no schedule."""
        for prefix, component in self._get_components().items():
            component.load_state_dict(
                {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
            )
        if values["scaler"]:
            self._scaler.load_state_dict(values["scaler"])
        self.step, self.micro_batch_size = values["step"], values["micro_batch"]
        self.samples_seen = values.get("samples_seen", self.step * self.hyperparameters.batch_size)
        schedule_names = [field.name for field in fields(LearningRateSchedule) if field.name in values]
        self._schedule = LearningRateSchedule(**{name: values[name] for name in schedule_names})
        self._captured_step, self._eager_step_count = None, 0
