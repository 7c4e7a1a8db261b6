import multiprocessing
from copy import deepcopy
from pathlib import Path

import numba
import pytest
import torch
from numba.core.caching import CacheImpl
from torch.utils.flop_counter import FlopCounterMode

from aoa.trainers import Quanvolution, create_model
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.errors import InputError
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.layers.gates import GATE_SETS
from aoa.trainers.layers.kernels.simd import CACHE_DIRECTORY, compile_kernel
from aoa.trainers.training.trainer import Trainer
from tests.support.quantum_kernels import assert_matches_reference, compute_output_and_gradients


@pytest.fixture(autouse=True)
def seed_and_restore_threads():
    torch.manual_seed(0)
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("gate_set", GATE_SETS)
@pytest.mark.parametrize("qubits", range(2, 7))
def test_every_qubit_count_and_gate_set_matches_the_reference(qubits, gate_set):
    case = qubits + GATE_SETS.index(gate_set)
    settings = {"dilation": 1 + case % 3, "hadamard": case % 2 == 0, "mix_bands": case % 4 < 2, "seed": case}
    layer = Quanvolution(2, 3 * qubits, qubits=qubits, gate_set=gate_set, trainable=True, **settings)
    assert_matches_reference(layer, torch.rand(2, 2, 3, 11))


@pytest.mark.parametrize("size", [(1, 1, 1), (3, 19, 1), (1, 1, 17), (2, 5, 16), (1, 31, 7), (3, 61, 47)])
def test_odd_sizes_match_the_reference(size):
    batch_size, height, width = size
    layer = Quanvolution(3, 32, depth=3, dilation=2, trainable=True)
    assert_matches_reference(layer, torch.rand(batch_size, 3, height, width))


def test_non_contiguous_images_match_the_reference():
    layer, images = Quanvolution(3, 12, trainable=True), torch.rand(2, 9, 14, 3).permute(0, 3, 1, 2)
    for view in (images, images.mT, images[:, :, 1::2, ::3], images[:, :1].expand(-1, 3, -1, -1)):
        assert_matches_reference(layer, view)


def test_autocast_rounds_only_the_output():
    layer, images = Quanvolution(3, 12, trainable=True), torch.rand(2, 3, 5, 9)
    expected = layer(images).bfloat16()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert torch.equal(layer(images), expected)
        assert_matches_reference(layer, images.bfloat16(), tolerance=0.03)


def test_empty_batch_has_zero_gradient():
    output, _, gradient = compute_output_and_gradients(Quanvolution(3, 12, trainable=True), torch.rand(0, 3, 4, 4))
    assert output.shape == (0, 12, 4, 4)
    assert not gradient.any()


def test_nan_pixel_reaches_only_its_windows():
    images = torch.rand(2, 1, 5, 5)
    images[1, 0, 2, 1] = torch.nan
    output, gradient, _ = compute_output_and_gradients(Quanvolution(1, 4, trainable=True), images)
    assert output[:, 0].isnan().nonzero().tolist() == [[1, 1, 0], [1, 1, 1], [1, 2, 0], [1, 2, 1]]
    assert gradient.isnan().sum() == 9


def test_retained_graph_gives_the_same_gradient_twice():
    layer = Quanvolution(1, 8, trainable=True)
    loss = layer(torch.rand(1, 1, 4, 4)).sum()
    first, second = (torch.autograd.grad(loss, layer.circuits.angles, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


def test_results_do_not_depend_on_the_thread_count():
    layer, images = Quanvolution(3, 12, trainable=True), torch.rand(3, 3, 101, 99)
    expected = compute_output_and_gradients(layer, images)
    for thread_count in (2, 3):
        torch.set_num_threads(thread_count)
        assert all(map(torch.equal, compute_output_and_gradients(layer, images), expected))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork(monkeypatch):
    torch.set_num_threads(1)  # torch's own OpenMP threads do not survive a fork
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    layer, images = Quanvolution(1, 4), torch.rand(1, 1, 128, 128)
    layer(images)
    process = multiprocessing.get_context("fork").Process(target=layer, args=(images,), daemon=True)
    process.start()
    process.join(timeout=30)
    assert process.exitcode == 0


def test_compiled_code_is_cached_outside_the_package(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert Path(compile_kernel(lambda: 0).stats.cache_path).parent == CACHE_DIRECTORY
    assert numba.config.CACHE_DIR == ""


def test_kernel_compiles_without_a_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    kernel = compile_kernel(lambda value: value + 1)
    assert kernel(1) == 2
    assert kernel.stats.cache_path is None


def test_flop_counter_sees_the_matrix_product():
    layer = Quanvolution(3, 32)
    coefficients = layer.circuits.get_coefficients()
    with FlopCounterMode(display=False) as counter:
        layer(torch.rand(1, 3, 4, 5), coefficients)
    assert counter.get_total_flops() == 2 * 32 * 81 * 20


def test_wrong_shapes_raise_input_error():
    layer = Quanvolution(3, 12)
    with pytest.raises(InputError, match=r"coefficients must have the shape \(12, 81\)"):
        layer(torch.rand(1, 3, 4, 4), torch.rand(8, 81))
    with pytest.raises(InputError, match=r"angles must have the shape \(3, 2, 4\)"):
        layer.circuits.compute_coefficients(torch.rand(3, 1, 4))


def test_training_with_two_quantum_layers_resumes_bit_for_bit():
    crop_sampler = CropSampler(load_dataset(DataSource()), 16, torch.device("cpu"))

    def create_trainer():
        network = create_model("qdcnn", width=4, trainable_angles=True, quantum_layer_count=2)
        return Trainer(network, crop_sampler, TrainingHyperparameters(batch_size=2), seed=0)

    uninterrupted, resumed = create_trainer(), create_trainer()
    uninterrupted.train(4)
    resumed.load_state(*deepcopy(uninterrupted.get_state()))
    for trainer in (uninterrupted, resumed):
        trainer.train(8)
    torch.testing.assert_close(resumed.get_state()[0], uninterrupted.get_state()[0], atol=0, rtol=0)
