import copy

import numpy as np
import pytest
import torch

from aoa import ArchimedesOptimizer
from aoa.trainers import create_model, devices
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.training.angle_search import GENERATION_COUNT, POPULATION_SIZE, AngleSearch, find_searched_layers
from aoa.trainers.training.losses import compute_road_loss
from aoa.trainers.training.trainer import Trainer

HYPERPARAMETERS = TrainingHyperparameters(batch_size=4)


@pytest.fixture(scope="module")
def crop_sampler():
    return CropSampler(load_dataset(DataSource()), 16, torch.device("cpu"))


@pytest.fixture
def batch(crop_sampler, monkeypatch):
    monkeypatch.setattr(devices, "get_autocast_dtype", lambda device: None)
    return crop_sampler.sample_batch(4, np.random.default_rng(0))


def create_network(**settings):
    torch.manual_seed(0)
    defaults = {"width": 4, "circuit_count": 3, "qubits": 2, "quantum_layer_count": 2, "angle_optimizer": "aoa"}
    return create_model("qdcnn", **defaults | settings)


def compute_training_loss(network, batch):
    return compute_road_loss(copy.deepcopy(network)(batch.images), batch.road, batch.valid, 0.5).item()


def test_population_losses_equal_those_of_separate_training_passes(batch):
    network = create_network(downscale=2)
    offsets = np.random.default_rng(0).normal(size=(3, 24))
    actual = AngleSearch(network, ArchimedesOptimizer).compute_losses(offsets, batch, 0.5)
    expected = []
    for member_offsets in torch.tensor(offsets, dtype=torch.float32):
        member = copy.deepcopy(network)
        for layer, layer_offsets in zip(find_searched_layers(member), member_offsets.view(2, 3, 2, 2), strict=True):
            layer.circuits.angles += layer_offsets
        expected.append(compute_training_loss(member, batch))
    assert np.ptp(expected) > 1e-3
    assert actual == pytest.approx(expected, abs=1e-5)


def test_search_lowers_the_loss_and_changes_only_the_angles(batch):
    network, batch_sizes = create_network(), []
    state, loss = copy.deepcopy(network.state_dict()), compute_training_loss(network, batch)
    with network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0]))):
        AngleSearch(network, ArchimedesOptimizer).update_angles(batch, 0.5, 1.0, seed=0)
    assert batch_sizes == [4 * POPULATION_SIZE] * GENERATION_COUNT
    assert compute_training_loss(network, batch) < loss
    changed_names = [name for name, tensor in network.state_dict().items() if not torch.equal(tensor, state[name])]
    assert [name.rpartition(".")[2] for name in changed_names] == ["angles", "angles"]
    assert all(module.training and getattr(module, "track_running_stats", True) for module in network.modules())


def test_search_retries_on_fewer_crops_after_running_out_of_memory(crop_sampler):
    network = create_network()
    angles = find_searched_layers(network)[0].circuits.angles
    initial_angles = angles.clone()

    def limit_batch_size(_, inputs):
        if len(inputs[0]) > POPULATION_SIZE:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(limit_batch_size)
    trainer = Trainer(network, crop_sampler, HYPERPARAMETERS, seed=0, population_optimizer=ArchimedesOptimizer)
    trainer.train(4)
    assert trainer.micro_batch_size == 4
    assert angles.grad is None
    assert not torch.equal(angles, initial_angles)


def test_trainer_without_a_population_optimizer_rejects_searched_angles(crop_sampler):
    with pytest.raises(ValueError, match="population_optimizer"):
        Trainer(create_network(), crop_sampler, HYPERPARAMETERS, seed=0)
    assert not find_searched_layers(create_network(trainable_angles=False))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_graph_replay_reads_the_searched_angles():
    crop_sampler, losses = CropSampler(load_dataset(DataSource()), 16, torch.device("cuda")), []
    for capturable in (True, False):
        network = create_network()
        network.capturable = capturable
        trainer = Trainer(network, crop_sampler, HYPERPARAMETERS, seed=0, population_optimizer=ArchimedesOptimizer)
        for _ in range(4):
            trainer.run_step(0.0)
        find_searched_layers(network)[0].circuits.angles.add_(1.0)
        losses.append(trainer.run_step(0.0).item())
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
