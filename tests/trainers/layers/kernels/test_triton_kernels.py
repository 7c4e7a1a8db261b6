"""Without a GPU, these run in Triton's interpreter."""

import os

import pytest
import torch

from aoa.trainers import Quanvolution
from aoa.trainers.layers import bilinear
from tests.support.quantum_kernels import assert_matches_reference, compute_output_and_gradients

pytest.importorskip("triton")
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="no GPU and no interpreter")


@pytest.fixture(autouse=True)
def select_triton(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("AOA_TUNE_TRITON", "1")
    if DEVICE == "cpu":
        monkeypatch.setattr(bilinear, "supports_numba", lambda *_: False)
        monkeypatch.setattr(bilinear, "supports_triton", lambda angles, _: angles.dtype == torch.float32)


@pytest.fixture
def set_block_sizes(monkeypatch):
    """The interpreter's time depends on the number of blocks, hardly on their size. A GPU keeps the real sizes."""
    from aoa.trainers.layers.kernels import triton_expectations

    def set_constants(terms=32, chunk_blocks=1):
        if DEVICE == "cpu":
            monkeypatch.setattr(triton_expectations, "_BLOCK_TERMS", triton_expectations.tl.constexpr(terms))
            monkeypatch.setattr(triton_expectations, "_CHUNK_BLOCKS", triton_expectations.tl.constexpr(chunk_blocks))

    return set_constants


@pytest.mark.parametrize(("qubits", "circuit_count"), [(2, 17), (3, 2), (4, 1), (5, 1), (6, 1)])
def test_every_qubit_count_matches_the_reference(qubits, circuit_count, set_block_sizes):
    set_block_sizes(terms={5: 256, 6: 1024}.get(qubits, 64))
    layer = Quanvolution(2, circuit_count * qubits, qubits=qubits, dilation=1 + qubits % 2, trainable=True)
    assert_matches_reference(layer.to(DEVICE), torch.rand(2, 2, 3, 5, device=DEVICE))


def test_several_chunks_of_non_contiguous_images_match_the_reference(set_block_sizes):
    set_block_sizes(chunk_blocks=2)
    layer = Quanvolution(2, 2, qubits=2, trainable=True).to(DEVICE)
    images = torch.rand(3, 7 if DEVICE == "cpu" else 307, 7, 2, device=DEVICE).permute(0, 3, 1, 2)
    assert_matches_reference(layer, images)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_matches_the_reference_and_is_reproducible(dtype, set_block_sizes):
    set_block_sizes()
    layer, images = Quanvolution(1, 4, qubits=2, trainable=True).to(DEVICE), torch.rand(1, 1, 1, 7, device=DEVICE)
    with torch.autocast(DEVICE, dtype=dtype):
        assert_matches_reference(layer, images, tolerance=0.03)
        first, second = (compute_output_and_gradients(layer, images) for _ in range(2))
    assert first[0].dtype == dtype
    assert "Triton" in first[0].grad_fn.next_functions[0][0].name()
    assert all(map(torch.equal, first, second))
