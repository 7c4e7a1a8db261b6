import time
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from aoa import ArchimedesOptimizer
from aoa.search_spaces import Choice, get_study_space
from aoa.trainers import create_model, devices
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.errors import InputError, TrainingDivergedError
from aoa.trainers.hyperparameters import OPTIMIZERS, TrainingHyperparameters, split_parameters
from aoa.trainers.models.custom import create_custom_model
from aoa.trainers.training.losses import compute_road_loss
from aoa.trainers.training.schedule import WARMUP_STEPS
from aoa.trainers.training.trainer import Trainer

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
QDCNN_SPACE = get_study_space("qdcnn", compact=True)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(DataSource())


def create_trainer(dataset, name="dcnn", *, device=CPU, **parameters):
    hyperparameters, settings = split_parameters({"batch_size": 4} | parameters)
    torch.manual_seed(0)
    network = create_model(name, **{"width": 8} | settings)
    return Trainer(
        network, CropSampler(dataset, 16, device), hyperparameters, seed=0, population_optimizer=ArchimedesOptimizer
    )


def train_and_get_head(trainer, sample_count=24):
    trainer.train(sample_count)
    return list(trainer.network.parameters())[-2].detach()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_training_lowers_the_loss_on_unseen_crops(dataset, device, optimizer):
    trainer = create_trainer(dataset, "qdcnn", batch_size=16, device=torch.device(device), optimizer=optimizer)
    images, road, valid = trainer.batch_loader.crop_sampler.sample_batch(64, np.random.default_rng(99))
    before = compute_road_loss(trainer.network(images), road, valid, 0.5).item()
    trainer.train(640, decay=True)
    assert trainer.samples_seen == 640
    assert compute_road_loss(trainer.network.eval()(images), road, valid, 0.5) < 0.85 * before


@pytest.mark.parametrize("name", QDCNN_SPACE.parameters)
def test_every_searched_parameter_changes_training(dataset, name):
    parameter, start = QDCNN_SPACE.parameters[name], QDCNN_SPACE.start
    values = parameter.choices if isinstance(parameter, Choice) else (parameter.low, parameter.high)
    start |= {"weight_decay": 1e-3, "crop_size": 16, "batch_size": 8}  # or Adam and AdamW would be the same
    start["trainable_angles"] = name == "angle_optimizer"
    heads = [train_and_get_head(create_trainer(dataset, "qdcnn", **start | {name: value}), 32) for value in values]
    assert len({head.numpy().tobytes() for head in heads}) == len(values)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_momentum_affects_every_optimizer(dataset, optimizer):
    low_momentum, high_momentum = (
        train_and_get_head(create_trainer(dataset, optimizer=optimizer, momentum=value)) for value in (0.5, 0.95)
    )
    assert not torch.equal(low_momentum, high_momentum)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_checkpoint_resumes_bit_for_bit_with_dropout(dataset, optimizer):
    uninterrupted, interrupted, resumed = (create_trainer(dataset, optimizer=optimizer) for _ in range(3))
    for trainer in (uninterrupted, interrupted, resumed):
        trainer.network.half_size.append(torch.nn.Dropout(0.3))
    uninterrupted.train(24)
    interrupted.train(12)
    resumed.load_state(*deserialize_checkpoint(serialize_checkpoint(*interrupted.get_state())))
    resumed.train(24)
    torch.testing.assert_close(resumed.get_state()[0], uninterrupted.get_state()[0], rtol=0, atol=0)


def test_first_step_overwrites_initial_batch_norm_statistics(dataset):
    trainer, means = create_trainer(dataset), []
    norm = trainer.network.full_size[0][1]
    norm.running_mean.fill_(100)
    norm.register_forward_pre_hook(lambda _, inputs: means.append(inputs[0].float().mean((0, 2, 3))))
    trainer.train(4)
    torch.testing.assert_close(norm.running_mean, means[0], atol=1e-3, rtol=0)


def test_training_preserves_the_global_random_state(dataset):
    trainer = create_trainer(dataset)
    before = torch.get_rng_state()
    trainer.train(24)
    assert torch.equal(before, torch.get_rng_state())


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_gradient(dataset):
    def run_step_with_memory_limit(max_batch_size):
        trainer = create_trainer(dataset, batch_size=8, optimizer="sgd", dice_weight=0.0)
        trainer.network.eval()  # batch norm would differ between batch sizes

        def check_memory_limit(_, inputs):
            if len(inputs[0]) > max_batch_size:
                raise torch.OutOfMemoryError

        trainer.network.register_forward_pre_hook(check_memory_limit)
        trainer.run_step()
        return trainer

    limited, unlimited = run_step_with_memory_limit(3), run_step_with_memory_limit(8)
    assert (limited.micro_batch_size, unlimited.micro_batch_size) == (2, 8)
    torch.testing.assert_close(
        limited.network.head.weight.grad, unlimited.network.head.weight.grad, rtol=0.05, atol=1e-4
    )
    with pytest.raises(torch.OutOfMemoryError):
        run_step_with_memory_limit(0)


def test_divergence_is_detected_early(dataset):
    trainer = create_trainer(dataset, learning_rate=1e38, optimizer="sgd")
    with pytest.raises(TrainingDivergedError):
        trainer.train(4000)
    assert trainer.step <= 32


def record_learning_rate_factors(trainer):
    factors, run_step = [], trainer.run_step
    trainer.run_step = lambda factor: factors.append(factor) or run_step(factor)
    return factors


def test_learning_rate_warms_up_stays_constant_decays_and_warms_up_again(dataset):
    trainer = create_trainer(dataset, batch_size=1)
    factors = record_learning_rate_factors(trainer)
    trainer.train(WARMUP_STEPS + 3)
    trainer.train(WARMUP_STEPS + 7, decay=True)
    trainer.train(WARMUP_STEPS + 9)
    warmup = [(step + 0.5) / WARMUP_STEPS for step in range(WARMUP_STEPS)]
    assert factors == pytest.approx([*warmup, 1, 1, 1, 7 / 8, 5 / 8, 3 / 8, 1 / 8, *warmup[:2]])


def test_decay_ends_at_the_deadline(dataset):
    trainer = create_trainer(dataset)
    factors = record_learning_rate_factors(trainer)
    trainer.train(deadline=time.time() + 0.3, decay=True)
    assert 0 < len(factors) < 10**5
    assert factors[-1] <= 0.5


def test_averaged_weights_are_swapped_in_and_equal_the_weights_after_a_decay(dataset):
    trainer, history = create_trainer(dataset, optimizer="sgd", learning_rate=0.1), []
    bias = trainer.network.head.bias
    trainer.train(160, after_step=lambda: history.append(bias.item()))
    expected = history[0]
    for step, value in enumerate(history[1:], 1):
        expected += 9 / (9 + step) * (value - expected)
    with trainer.use_averaged_weights():
        assert bias.item() == pytest.approx(expected, abs=1e-5)
    assert bias.item() == history[-1] != pytest.approx(expected, abs=1e-5)
    trainer.train(200, decay=True)
    annealed = bias.item()
    with trainer.use_averaged_weights():
        assert bias.item() == annealed


@pytest.mark.parametrize(("ratio", "expected"), [(0, False), (0.5, True)])
def test_encoder_learning_rate_ratio_applies_to_the_encoder_only(dataset, ratio, expected):
    network = create_custom_model(
        lambda bands: nn.Sequential(OrderedDict(encoder=nn.Conv2d(bands, 2, 1), decoder=nn.Conv2d(2, 1, 1))), 3
    )
    before = [weight.clone() for weight in network.parameters()]
    Trainer(
        network, CropSampler(dataset, 16, CPU), TrainingHyperparameters(encoder_learning_rate_ratio=ratio), seed=0
    ).train(16)
    has_changed = [not torch.equal(*pair) for pair in zip(before, network.parameters(), strict=True)]
    assert has_changed == [expected, expected, True, True]


def test_training_uses_the_autocast_dtype(dataset, monkeypatch):
    monkeypatch.setattr(devices, "get_autocast_dtype", lambda device: torch.bfloat16)
    trainer, dtypes = create_trainer(dataset, "qdcnn", trainable_angles=True), set()
    trainer.network.head.register_forward_hook(lambda *call: dtypes.add(call[2].dtype))
    assert train_and_get_head(trainer).isfinite().all()
    assert dtypes == {torch.bfloat16}


def test_loss_matches_hand_computed_values_and_ignores_no_data():
    logits = torch.tensor([0.0, 0.0, 9.0], dtype=torch.float16)
    road, valid = torch.tensor([1.0, 0.0, 0.0]), torch.tensor([1.0, 1.0, 0.0])
    bce, dice = np.log(2), 1 - (2 * 0.5 + 1) / (1 + 1 + 1)
    for weight, expected in [(0, bce), (1, dice), (0.25, 0.75 * bce + 0.25 * dice)]:
        assert compute_road_loss(logits, road, valid, weight).item() == pytest.approx(expected)
    assert compute_road_loss(logits, road, 0 * valid, 0.5) == 0


def test_dice_does_not_overflow_half_precision():
    ones = torch.ones(2, 1, 512, 512)
    assert compute_road_loss(20 * ones.half(), ones, ones, 1.0).item() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    "invalid_values", [{"optimizer": "lion"}, {"batch_size": 2.5}, {"momentum": 1}, {"dice_weight": "1"}]
)
def test_invalid_hyperparameter_error_names_the_parameter(invalid_values):
    with pytest.raises(InputError, match=next(iter(invalid_values))):
        replace(TrainingHyperparameters(), **invalid_values)
