"""Exports one network with all custom layers. models/test_contract.py exports every network, which takes minutes."""

import numpy as np
import pytest
import torch
from torch import nn

from aoa.trainers import create_model
from aoa.trainers.checkpoints import onnx_export
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.errors import InputError
from aoa.trainers.layers.attention import DualCrossAttention
from aoa.trainers.layers.coordinates import AppendCoordinates
from aoa.trainers.layers.edges import CannyEdges
from aoa.trainers.layers.strips import StripConvolution, StripPooling
from aoa.trainers.layers.sweeps import Sweeps
from aoa.trainers.models.network import Network
from aoa.trainers.models.quantum_wrapper import QuantumWrapper

onnxruntime = pytest.importorskip("onnxruntime")
MEAN, STD = (100.0, 120.0), (50.0, 40.0)


class CustomLayerNetwork(Network):
    stride = 4

    def __init__(self):
        super().__init__()
        self.edges = CannyEdges(0.2, 0.5)
        self.local = nn.Sequential(AppendCoordinates(), StripConvolution(5, 1), StripPooling(4))
        self.sweeps = Sweeps(4, length=3)
        self.attention = DualCrossAttention(4, heads=2, key_grid=3)
        qdcnn = create_model("qdcnn", width=2, quantum_layer_count=2, qubits=2, circuit_count=1, circuit_depth=1)
        self.second_quantum_layer = qdcnn.dilated[-1]
        self.head = nn.Conv2d(4, 1, 1)

    def logits(self, images):
        features = self.local(torch.cat([images, self.edges(images)], dim=1))
        features = features + self.second_quantum_layer(features)
        return self.head(self.attention(features, self.sweeps(features)))


@pytest.fixture(scope="module")
def exported_model(tmp_path_factory):
    torch.manual_seed(0)
    circuit = {"qubits": 2, "gate_set": "qaoa", "hadamard": True, "circuit_depth": 1, "angle_optimizer": "aoa"}
    network = QuantumWrapper(CustomLayerNetwork(), 2, circuit_count=2, circuit_dilation=3, mix_bands=True, **circuit)
    network.to(memory_format=torch.channels_last)
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    onnx_export.export_onnx(network, MEAN, STD, path, {"threshold": "0.4", "data": "Zürich"})
    assert network.training
    assert all(weights.requires_grad for weights in network.network.parameters())
    assert list(path.parent.iterdir()) == [path]
    return network.eval(), onnxruntime.InferenceSession(path)


@pytest.mark.parametrize("shape", [(1, 45, 70), (3, 1, 1), (2, 64, 64)])
def test_onnx_agrees_with_torch_on_raw_pixels_of_any_size(exported_model, shape):
    network, session = exported_model
    normalized = np.random.default_rng(0).normal(size=(*shape, 2)).astype(np.float32)
    pixels = (normalized * STD + MEAN).astype(np.float32)
    normalized[:, 5:9], pixels[:, 5:9] = 0, np.nan
    expected = network(torch.from_numpy(normalized).permute(0, 3, 1, 2)).sigmoid().detach()
    (road,) = session.run(["road"], {"pixels": pixels.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(road, expected, atol=1e-5)


def test_file_has_dynamic_shapes_and_metadata(exported_model):
    _, session = exported_model
    assert session.get_inputs()[0].shape == ["batch", 2, "height", "width"]
    assert session.get_outputs()[0].shape == ["batch", 1, "height", "width"]
    assert session.get_modelmeta().custom_metadata_map.items() >= {"threshold": "0.4", "data": "Zürich"}.items()


def test_missing_extra_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(onnx_export, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"\[onnx\]"):
        onnx_export.export_onnx(nn.Identity(), MEAN, STD, tmp_path / "model.onnx", {})


def test_untraceable_network_is_rejected_and_existing_file_is_preserved(tmp_path):
    class DataDependentNetwork(nn.Module):
        def forward(self, images):
            return images if images.sum() > 0 else -images

    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(InputError, match="cannot export this network"):
        onnx_export.export_onnx(DataDependentNetwork(), MEAN, STD, path, {})
    assert path.read_text() == "old"


def test_metadata_declares_resolution_and_band_meanings():
    metadata = ModelMetadata(
        network="dcnn",
        parameters={},
        bands=(3, 1),
        mean=MEAN,
        std=STD,
        crop=64,
        dtype="uint8",
        band_meanings=("red", "blue"),
        ground_resolution=0.5,
    )
    assert onnx_export.format_onnx_metadata(metadata) == {
        "threshold": "0.5",
        "bands": "3,1",
        "crop": "64",
        "dtype": "uint8",
        "band_meanings": "red,blue",
        "ground_resolution": "0.5",
    }
