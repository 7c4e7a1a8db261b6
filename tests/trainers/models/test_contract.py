"""The contract that every built-in network satisfies."""

import os
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from aoa.trainers.checkpoints.onnx_export import export_onnx
from aoa.trainers.models import MODELS
from aoa.trainers.prediction.batch_norm_folding import fold_batch_norm

CASES = [
    *MODELS,
    "unet+quantum",
    "coanet+quantum",
    "dcnn+early_pooling",
    "dcnn+strided_early_pooling",
    "unet+strided",
    "qdcnn+downscaled",
    "qdcnn+two_qaoa_layers",
    "coanet+quantum_downscaled",
]
VARIANTS = {
    "": {},
    "quantum": {"quantum": True, "trainable_angles": True},
    "quantum_downscaled": {"quantum": True, "downscale": 2},
    "early_pooling": {"width": 16, "early_pooling": True, "shared_turns": True},
    "strided_early_pooling": {"early_pooling": True, "stem_stride": 2, "stem_width": 16, "downscale": 2},
    "strided": {"stem_stride": 2, "levels": 3, "downscale": 1},
    "downscaled": {"width": 16, "stem_stride": 2, "shared_turns": True, "circuit_count": 3, "downscale": 3},
    "two_qaoa_layers": {"quantum_layer_count": 2, "gate_set": "qaoa", "mix_bands": True, "trainable_angles": True},
}
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=CASES)
def create_network(request, create_tiny_model):
    name, _, variant = request.param.partition("+")
    return lambda bands=3, seed=0: create_tiny_model(name, bands, seed, **VARIANTS[variant])


def compute_loss(network, images, road):
    logits, auxiliary_loss = network.training_outputs(images, road, torch.ones_like(road))
    assert logits.shape == road.shape
    assert auxiliary_loss.shape == ()
    assert auxiliary_loss.dtype == torch.float32
    return functional.binary_cross_entropy_with_logits(logits.float(), road) + auxiliary_loss


def perturb_network(network):
    """Perturb the initial weights and statistics, many of which are zeros that would hide an error."""
    with torch.no_grad():
        for weights in network.parameters():
            weights += 0.02 * torch.randn_like(weights)
        network(torch.randn(2, 3, 40, 40))
    return network.eval()


@pytest.mark.parametrize(("bands", "height", "width"), [(1, 37, 50), (3, 1, 1), (4, 65, 31)])
def test_single_image_of_any_size_trains_and_predicts(create_network, bands, height, width):
    network, images = create_network(bands), torch.randn(1, bands, height, width)
    compute_loss(network, images, torch.ones(1, 1, height, width)).backward()
    assert all(weights.grad is not None and weights.grad.isfinite().all() for weights in network.parameters())
    logits = network.eval()(images)
    assert logits.shape == (1, 1, height, width)
    assert logits.isfinite().all()


def test_initial_output_is_near_the_road_prior(create_network):
    assert 0.01 < create_network()(torch.randn(2, 3, 32, 32)).sigmoid().mean() < 0.3


def test_saved_weights_give_the_same_output(create_network):
    network, restored, images = (
        perturb_network(create_network()),
        create_network(seed=1).eval(),
        torch.randn(2, 3, 33, 47),
    )
    assert not torch.equal(restored(images), network(images))
    restored.load_state_dict(load(save({key: value.contiguous() for key, value in network.state_dict().items()})))
    assert torch.equal(restored(images), network(images))


def test_batch_norm_folding_preserves_the_output_and_the_original(create_network):
    network, images = perturb_network(create_network()).train(), torch.randn(2, 3, 33, 47)
    folded = fold_batch_norm(network)
    assert network.training
    assert not folded.training
    torch.testing.assert_close(folded(images), network.eval()(images), atol=1e-4, rtol=1e-3)


def test_images_of_a_batch_do_not_affect_each_other(create_network):
    network, images = perturb_network(create_network()), torch.randn(3, 3, 32, 64)
    torch.testing.assert_close(network(images)[1:2], network(images[1:2]), atol=1e-4, rtol=1e-4)


def test_network_overfits_a_small_batch_using_every_parameter(create_network):
    network = create_network().to(memory_format=torch.channels_last)
    road = torch.zeros(2, 1, 32, 32)
    road[0, :, 8:16], road[1, :, :, 16:24] = 1, 1
    images = 2 * road + 0.5 * torch.randn(2, 3, 32, 32)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
    unused_parameters = dict(network.named_parameters())
    for _ in range(60):
        optimizer.zero_grad()
        compute_loss(network, images, road).backward()
        optimizer.step()
        unused_parameters = {name: weights for name, weights in unused_parameters.items() if not weights.grad.any()}
        with torch.no_grad():
            predicted = network(images) > 0
        if (iou := (predicted & road.bool()).sum() / (predicted | road.bool()).sum()) > 0.95:
            break
    assert iou > 0.95
    assert list(unused_parameters) == []


def test_reach_matches_the_receptive_field_radius(create_network):
    network = perturb_network(create_network())
    side = 2 * (network.reach or 128) + 4 * network.stride
    images = torch.randn(1, 3, 8, side, requires_grad=True)
    logits = network(images)
    radius = 0
    for column in range(side // 2, side // 2 + (network.stride if network.reach else 1)):
        (gradient,) = torch.autograd.grad(logits[..., column].sum(), images, retain_graph=True)
        radius = max(radius, (gradient.abs().sum((0, 1, 2)).nonzero() - column).abs().max().item())
    assert radius > 0.8 * (network.reach or 128)
    assert network.reach is None or radius <= 1.05 * network.reach


class AllocationCounter(TorchDispatchMode):
    """Sums the bytes of the tensors that operations return."""

    total = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.total += sum(leaf.nbytes for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result


def test_memory_is_linear_in_the_pixel_count(create_network):
    network, totals = create_network().eval(), []
    for side in (128, 256):
        with torch.no_grad(), AllocationCounter() as allocations:
            network(torch.randn(1, 3, side, side))
        totals.append(allocations.total)
    assert totals[1] < 4.1 * totals[0]


class HostTensorRecorder(TorchDispatchMode):
    """Records the operations that read a CPU tensor other than a scalar."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.ndim for leaf in tree_leaves((args, kwargs))):
            self.operations.append(operation)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "create_network",
    ["sdunet", "dcnn+strided_early_pooling", "qdcnn+downscaled", "qdcnn+two_qaoa_layers", "coanet+quantum_downscaled"],
    indirect=True,
)
def test_capturable_network_neither_reads_host_memory_nor_synchronizes(create_network, monkeypatch):
    """A CUDA graph allows neither. The meta device has no values, so reading one raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it rejects the meta device
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    network, images = create_network().to("meta"), torch.empty(2, 3, 16, 16, device="meta")
    assert network.capturable
    compute_loss(network, images, images[:, :1]).backward()  # the trainer's eager steps may create constants
    with HostTensorRecorder() as recorder:
        compute_loss(network, images, images[:, :1]).backward()
    assert recorder.operations == []


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_network_trains_in_mixed_precision(create_network, device):
    network, images = create_network().to(device), torch.randn(2, 3, 16, 16, device=device)
    with torch.autocast(device, torch.bfloat16 if device == "cpu" else torch.float16):
        loss = compute_loss(network, images, (images[:, :1] > 1).float())
    loss.backward()
    assert loss.isfinite()
    assert all(weights.grad.isfinite().all() for weights in network.parameters())


@pytest.mark.skipif(not os.environ.get("AOA_TUNE_SLOW_TESTS"), reason="takes minutes: set AOA_TUNE_SLOW_TESTS=1")
def test_onnx_output_matches_torch(create_network, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    network = perturb_network(create_network())
    export_onnx(network, [100.0] * 3, [50.0] * 3, tmp_path / "model.onnx", {})
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for shape in [(1, 3, 45, 70), (3, 3, 5, 9), (1, 3, 256, 160)]:
        pixels = 255 * torch.rand(shape)
        expected = network((pixels - 100) / 50).sigmoid().detach().numpy()
        np.testing.assert_allclose(session.run(None, {"pixels": pixels.numpy()})[0], expected, atol=1e-5)
