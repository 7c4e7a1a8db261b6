"""A step that is replayed as a CUDA graph must train as an eager step does."""

import pytest
import torch

from aoa.trainers import devices
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.hyperparameters import OPTIMIZERS, TrainingHyperparameters
from aoa.trainers.models import MODELS
from aoa.trainers.models.custom import create_custom_model
from aoa.trainers.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
STEP_COUNT, BATCH_SIZE = 6, 4
SAMPLE_COUNT = STEP_COUNT * BATCH_SIZE


@pytest.fixture(scope="module")
def crop_sampler():
    return CropSampler(load_dataset(DataSource()), 64, torch.device("cuda"))


@pytest.fixture
def full_precision(monkeypatch):
    """Rounding would otherwise hide a small difference."""
    monkeypatch.setattr(devices, "get_autocast_dtype", lambda device: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def create_trainer(network, crop_sampler, optimizer="sgd"):
    hyperparameters = TrainingHyperparameters(
        learning_rate=4e-3, batch_size=BATCH_SIZE, optimizer=optimizer, weight_decay=0.01
    )
    return Trainer(network, crop_sampler, hyperparameters, seed=0)


def flatten_state(network):
    """Return the weights and the batch-norm statistics as two vectors."""
    statistics = [value for name, value in network.named_buffers() if "running" in name]
    return [
        torch.cat([tensor.detach().flatten() for tensor in tensors]) for tensors in (network.parameters(), statistics)
    ]


def train_and_count_forward_calls(trainer):
    calls = []
    trainer.network.training_outputs = lambda *batch, run=trainer.network.training_outputs: (
        calls.append(1) or run(*batch)
    )
    trainer.train(SAMPLE_COUNT)
    return len(calls)


def assert_similar_updates(initial_state, network, reference):
    for before, actual, expected in zip(initial_state, flatten_state(network), flatten_state(reference), strict=True):
        assert (actual - expected).norm() < 0.05 * (expected - before).norm()


@pytest.mark.parametrize(
    ("name", "optimizer", "settings"),
    [(name, "sgd", {}) for name in MODELS if name != "msau"]
    + [("qdcnn", optimizer, {"trainable_angles": True, "gate_set": "crx"}) for optimizer in OPTIMIZERS]
    + [("unet", "muon", {"quantum": True, "shared_turns": True})],
)
def test_graph_replay_matches_eager_steps(create_tiny_model, crop_sampler, full_precision, name, optimizer, settings):
    networks = [create_tiny_model(name, **settings) for _ in range(2)]
    networks[1].capturable = False
    replayed, eager = (create_trainer(network, crop_sampler, optimizer) for network in networks)
    initial_state = flatten_state(eager.network)
    assert (train_and_count_forward_calls(replayed), train_and_count_forward_calls(eager)) == (3, STEP_COUNT)
    assert_similar_updates(initial_state, *networks)


def test_checkpoint_between_replays_resumes_with_the_same_dropout(create_tiny_model, crop_sampler, full_precision):
    uninterrupted, interrupted, resumed = (
        create_trainer(create_tiny_model("fcn", dropout=0.5), crop_sampler, "muon") for _ in range(3)
    )
    initial_state = flatten_state(uninterrupted.network)
    uninterrupted.train(SAMPLE_COUNT)
    interrupted.train(SAMPLE_COUNT / 2)
    resumed.load_state(*deserialize_checkpoint(serialize_checkpoint(*interrupted.get_state())))
    resumed.train(SAMPLE_COUNT)
    assert_similar_updates(initial_state, resumed.network, uninterrupted.network)


@pytest.mark.parametrize("quantum", [False, True])
def test_uncapturable_networks_run_eagerly(create_tiny_model, crop_sampler, quantum):
    custom_model = create_custom_model(lambda bands: torch.nn.Conv2d(bands, 1, 1), 3, quantum=quantum)
    for network in (custom_model, create_tiny_model("msau", quantum=quantum)):
        assert train_and_count_forward_calls(create_trainer(network, crop_sampler)) == STEP_COUNT


@pytest.mark.parametrize(
    "run_uncapturable_operation",
    [
        lambda: torch.empty(2**42, device="cuda"),
        lambda: torch.ones(2).cuda(),
        lambda: torch.ones(1, device="cuda").item(),
    ],
    ids=["memory", "upload", "download"],
)
def test_failed_capture_falls_back_to_eager_steps(create_tiny_model, crop_sampler, run_uncapturable_operation):
    def break_capture(*_):
        if torch.cuda.is_current_stream_capturing():
            run_uncapturable_operation()

    trainer = create_trainer(create_tiny_model("fcn", dropout=0.5), crop_sampler)
    trainer.network.register_forward_hook(break_capture)
    assert train_and_count_forward_calls(trainer) == STEP_COUNT + 1
    assert trainer.micro_batch_size == BATCH_SIZE
    assert all(tensor.isfinite().all() for tensor in flatten_state(trainer.network))
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert (
        train_and_count_forward_calls(create_trainer(create_tiny_model("fcn", dropout=0.5), crop_sampler)) == 3
    )  # the next trial still captures
    assert_memory_can_be_freed()


def assert_memory_can_be_freed():
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    reserved_bytes = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved_bytes - 2**30


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")
def test_retained_autograd_graph_does_not_affect_training(create_tiny_model, crop_sampler, full_precision):
    trainer, reference = (create_trainer(create_tiny_model("fcn", dropout=0.5), crop_sampler) for _ in range(2))
    initial_state, output = flatten_state(reference.network), trainer.network.eval()(trainer.batch_loader[0][0].images)
    trainer.train(SAMPLE_COUNT)
    reference.train(SAMPLE_COUNT)
    assert output.requires_grad
    assert_similar_updates(initial_state, trainer.network, reference.network)


def test_training_does_not_leak_gpu_memory(create_tiny_model, crop_sampler):
    reserved_bytes = []
    for _ in range(4):
        create_trainer(create_tiny_model("dcnn"), crop_sampler).train(SAMPLE_COUNT)
        torch.cuda.empty_cache()
        reserved_bytes.append(torch.cuda.memory_reserved())
    assert reserved_bytes[-1] <= reserved_bytes[1]
