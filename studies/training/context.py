"""What all trainings of one process share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch

from aoa.studies.config.run_config import RunConfig
from aoa.studies.storage.base import ArtifactStore
from aoa.studies.training.evaluator import Evaluator
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.checkpoints.weight_transfer import load_transferred_weights
from aoa.trainers.data import Dataset
from aoa.trainers.models.custom import ModelFactory
from aoa.trainers.models.network import Network


@dataclass
class TrainingContext:
    """The run, its data and device, and where checkpoints go. `raise_if_stopped` raises `StopRequested`."""

    run_config: RunConfig
    dataset: Dataset
    device: torch.device
    model_factory: ModelFactory | None
    artifacts: ArtifactStore
    raise_if_stopped: Callable[[], None]
    checkpoint_seconds: float
    initial_weights: Mapping[str, torch.Tensor] | None = None  # of a fine-tuning study

    @cached_property
    def crop_sampler(self) -> CropSampler:
        return CropSampler(self.dataset, self.run_config.space.crop, self.device)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.run_config, self.dataset, self.device, self.raise_if_stopped)

    def create_network(self, metadata: ModelMetadata, *, skip_pretrained: bool = False) -> Network:
        """Build the network of `metadata`. All trials share the run's seed, so that only their parameters differ."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.run_config.seed)
            network = build_network(metadata, self.model_factory, skip_pretrained=skip_pretrained)
        if self.initial_weights is not None:
            load_transferred_weights(network, self.initial_weights)
        return network
