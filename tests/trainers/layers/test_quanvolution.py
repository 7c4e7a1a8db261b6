import re

import numpy as np
import pennylane as qml
import pytest
import torch

from aoa.trainers import Quanvolution
from aoa.trainers.errors import InputError
from aoa.trainers.layers import bilinear
from tests.support.pennylane_layer import run_with_pennylane

GATES = {"h": qml.Hadamard, "cx": qml.CNOT} | {
    name: getattr(qml, name.upper()) for name in ("rx", "ry", "rz", "crx", "cry", "crz")
}


def compute_output_and_gradients(forward, layer, images):
    images = images.clone().requires_grad_()
    output = forward(images)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)) / output[0, 0].numel()
    return output, *torch.autograd.grad((output * weights.to(output)).sum(), [images, layer.circuits.angles])


@pytest.mark.parametrize(
    ("bands", "qubits", "settings"),
    [
        (3, 4, {"depth": 3, "dilation": 2}),
        (1, 4, {"gate_set": "crx", "hadamard": True}),
        (7, 4, {"gate_set": "crz", "dilation": 3}),
        (2, 2, {"gate_set": "cry", "depth": 1}),
        (1, 3, {"hadamard": True}),
        (2, 5, {"gate_set": "crx"}),
        (1, 6, {"depth": 1, "dilation": 2}),
        (3, 4, {"gate_set": "qaoa", "mix_bands": True}),
        (1, 2, {"gate_set": "qaoa", "hadamard": True, "depth": 3}),
    ],
)
def test_values_and_gradients_match_pennylane(bands, qubits, settings, monkeypatch):
    monkeypatch.setattr(bilinear, "_TILE_TERMS", 16 * 3**qubits)  # several tiles, the last one short
    layer = Quanvolution(bands, 3 * qubits, qubits=qubits, trainable=True, seed=qubits, **settings)
    images = torch.rand(2, bands, 5, 7, generator=torch.Generator().manual_seed(0))
    expected_tensors = compute_output_and_gradients(lambda images: run_with_pennylane(layer, images), layer, images)
    for dtype in (torch.float32, torch.float64):  # the kernels, and the reference implementation
        actual_tensors = compute_output_and_gradients(layer.to(dtype), layer, images)
        for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
            assert expected.abs().max() > 1e-3
            torch.testing.assert_close(actual.float(), expected.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("gate_set", ["cnot", "crz", "qaoa"])
def test_qasm_program_matches_the_layer_output(gate_set):
    layer = Quanvolution(1, 8, gate_set=gate_set, hadamard=True)
    image = torch.tensor([[0.1, 0.4], [0.7, 0.9]])
    program = layer.to_qasm()[1]
    assert program.startswith("OPENQASM 3.0;")

    @qml.qnode(qml.device("default.qubit"))
    def run_circuit():
        for name, angle, operands in re.findall(r"^(\w+)(?:\((.*)\))? (q\[.*);$", program, re.MULTILINE):
            if angle.startswith("pi * x"):
                angle = np.pi * float(image.flatten()[int(angle[-1])])
            GATES[name](*([float(angle)] if angle else []), wires=[int(wire) for wire in re.findall(r"\d", operands)])
        return [qml.expval(qml.PauliZ(wire)) for wire in range(4)]

    np.testing.assert_allclose(layer(image[None, None])[0, 4:, 0, 0], run_circuit(), atol=1e-5)


def test_dilated_window_reads_four_pixels_two_apart():
    images = torch.rand(1, 1, 7, 7, requires_grad=True)
    Quanvolution(1, 32, dilation=2)(images)[0, :, 3, 3].sum().backward()
    assert images.grad[0, 0].nonzero().tolist() == [[2, 2], [2, 4], [4, 2], [4, 4]]


@pytest.mark.parametrize("bands", [1, 3, 4, 8, 13, 32])
def test_every_band_is_read(bands):
    images = torch.rand(1, bands, 4, 4, requires_grad=True)
    Quanvolution(bands, 32)(images).square().sum().backward()
    assert (images.grad.abs().sum(dim=(0, 2, 3)) > 0).all()


def test_mixed_circuits_read_consecutive_bands():
    layer = Quanvolution(3, 12, mix_bands=True)
    assert layer.bands == [(0, 1, 2, 0), (1, 2, 0, 1), (2, 0, 1, 2)]
    assert "// x1: input channel 2, row offset 0, column offset 1\n" in layer.to_qasm()[1]


def test_seed_determines_the_circuits_and_state_dict_restores_them():
    images = torch.rand(1, 3, 4, 4)
    first, other = Quanvolution(3, 12, seed=1), Quanvolution(3, 12, seed=2)
    assert not list(first.parameters())
    assert torch.equal(first(images), Quanvolution(3, 12, seed=1)(images))
    assert not torch.allclose(first(images), other(images))
    other.load_state_dict(first.state_dict())
    assert torch.equal(first(images), other(images))


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_layer_supports_devices_and_autocast(device):
    layer, images = Quanvolution(3, 32, trainable=True), torch.rand(2, 3, 9, 8)
    expected = compute_output_and_gradients(layer, layer, images)
    with torch.autocast(device, dtype=torch.bfloat16):
        actual = compute_output_and_gradients(layer.to(device), layer, images.to(device))
    assert actual[0].dtype == torch.bfloat16
    for bfloat16_tensor, float32_tensor in zip(actual, expected, strict=True):
        torch.testing.assert_close(bfloat16_tensor.float().cpu(), float32_tensor, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "settings", [{"qubits": 7}, {"qubits": 3}, {"depth": 0}, {"dilation": 0}, {"gate_set": "swap"}]
)
def test_invalid_settings_raise_input_error(settings):
    with pytest.raises(InputError):
        Quanvolution(3, 32, **settings)
