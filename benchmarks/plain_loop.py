"""The baseline for the trainer's throughput: an ordinary float32 PyTorch loop with a `DataLoader`.

It has the same loss and optimizers, and the same augmentation except for the affine transform and the chroma jitter.
"""

import gc
from collections.abc import Iterator

import joblib
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, get_worker_info

from aoa.trainers.data import NO_DATA, ROAD, Dataset
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.optimizers import Muon
from aoa.trainers.training.losses import compute_road_loss
from aoa.trainers.training.schedule import LearningRateSchedule

MAX_LOADER_WORKERS = 8


def _normalize_image(dataset: Dataset, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return ((image - np.float32(dataset.mean)) / np.float32(dataset.std) * (labels != NO_DATA)[..., None]).astype("f4")


class RandomCrops(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, crop_size: int, count: int, seed: int) -> None:
        self.dataset, self.scenes, self.crop_size, self.count = dataset, list(dataset.train), crop_size, count
        self.rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        rng = self.rng
        while True:
            image, labels = self.scenes[rng.integers(len(self.scenes))]
            top, left = rng.integers(np.array(labels.shape) - self.crop_size + 1)
            image, labels = (
                array[top : top + self.crop_size, left : left + self.crop_size] for array in (image, labels)
            )
            if (labels != NO_DATA).any():
                break
        image = _normalize_image(self.dataset, image, labels) * rng.uniform(0.8, 1.2)
        image += rng.uniform(-0.2, 0.2) + rng.uniform(-0.05, 0.05, image.shape[2])
        stack = np.rot90(np.dstack([image, labels == ROAD, labels != NO_DATA]), rng.integers(4))
        stack = stack[::-1] if rng.random() < 0.5 else stack
        return torch.from_numpy(stack.transpose(2, 0, 1).copy()).split([image.shape[2], 1, 1])


def _reseed_worker(worker: int) -> None:
    crops = get_worker_info().dataset
    crops.rng = crops.rng.spawn(worker + 1)[worker]


def _create_optimizer(network: nn.Module, hyperparameters: TrainingHyperparameters) -> torch.optim.Optimizer:
    weights = network.parameters()
    learning_rate, weight_decay = hyperparameters.learning_rate, hyperparameters.weight_decay
    if hyperparameters.optimizer == "sgd":
        return torch.optim.SGD(weights, learning_rate, momentum=hyperparameters.momentum, weight_decay=weight_decay)
    if hyperparameters.optimizer == "muon":
        return Muon(weights, learning_rate, hyperparameters.momentum, weight_decay)
    adam_class = torch.optim.AdamW if hyperparameters.optimizer == "adamw" else torch.optim.Adam
    return adam_class(weights, learning_rate, betas=(hyperparameters.momentum, 0.999), weight_decay=weight_decay)


def run_baseline_loop(
    network: nn.Module, crops: RandomCrops, hyperparameters: TrainingHyperparameters, device: torch.device
) -> Iterator[float]:
    """Train, and yield the completed fraction after each step."""
    # On a CPU, loader workers would compete with the network for cores.
    worker_count = 0 if device.type == "cpu" else min(MAX_LOADER_WORKERS, joblib.cpu_count())
    if worker_count:
        gc.collect()  # a forked worker would crash on freeing CUDA tensors
    loader = DataLoader(
        crops,
        hyperparameters.batch_size,
        drop_last=True,
        num_workers=worker_count,
        pin_memory=worker_count > 0,
        worker_init_fn=_reseed_worker,
    )
    optimizer = _create_optimizer(network.to(device), hyperparameters)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: LearningRateSchedule(decay_start_step=0).get_factor(step, len(loader))
    )
    for step, batch in enumerate(loader, 1):
        images, road, valid = (tensor.to(device, non_blocking=True) for tensor in batch)
        network.train()
        optimizer.zero_grad()
        compute_road_loss(network(images), road, valid, hyperparameters.dice_weight).backward()
        optimizer.step()
        schedule.step()
        yield step / len(loader)
