import pytest
import timm
import torch
from safetensors.torch import save_file

from aoa.trainers.errors import InputError
from aoa.trainers.layers import encoder
from aoa.trainers.layers.quanvolution import Quanvolution
from aoa.trainers.models import create_model
from aoa.trainers.models.custom import create_custom_model

TINY_SETTINGS = {"encoder": "test_resnet", "width": 8}


@pytest.fixture
def pretrained_weights(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    return weights, tmp_path / "model.safetensors"


@pytest.fixture(autouse=True)
def offline_hub(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr(encoder, "hf_hub_download", raise_connection_error)
    monkeypatch.setattr(encoder, "try_to_load_from_cache", lambda *_: None)


@pytest.mark.parametrize("name", ["fcn", "deeplabv3plus", "pspnet", "linknet34", "dlinknet", "coanet", "mecanet"])
def test_pretrained_is_the_default_and_download_error_lists_alternatives(name, pretrained_weights):
    with pytest.raises(InputError, match=r"Could not download.*--pretrained FILE.*--pretrained none.*pretrained="):
        create_model(name, **TINY_SETTINGS)
    weights, path = pretrained_weights
    loaded = create_model(name, pretrained=str(path), **TINY_SETTINGS).encoder.model.state_dict()
    assert all(torch.equal(tensor, weights[key]) for key, tensor in loaded.items())


@pytest.mark.parametrize(
    ("settings", "repository"),
    [
        ({}, "resnet34.tv_in1k"),
        ({"encoder": "resnet18.a2_in1k"}, "resnet18.a2_in1k"),
        ({"encoder": "mobilenetv2_100"}, "mobilenetv2_100.ra_in1k"),
        ({"revision": 1}, "resnet34.a1_in1k"),
        ({"revision": 1, "encoder": "resnet18.tv_in1k"}, "resnet18.tv_in1k"),
    ],
)
def test_hub_weights_are_torchvisions_unless_a_tag_or_revision_selects_others(settings, repository):
    with torch.device("meta"), pytest.raises(InputError, match=f"huggingface.co/timm/{repository} "):
        create_model("linknet34", **settings)


def test_cached_weights_load_offline(monkeypatch, pretrained_weights):
    weights, path = pretrained_weights
    monkeypatch.setattr(encoder, "try_to_load_from_cache", lambda *_: str(path))
    assert torch.equal(
        create_model("linknet34", **TINY_SETTINGS).encoder.model.conv1[0].weight, weights["conv1.0.weight"]
    )


def test_one_band_encoder_matches_three_band_encoder_on_grayscale(pretrained_weights):
    grayscale = torch.randn(1, 1, 32, 32)
    one_band, three_bands = (
        encoder.create_encoder("test_resnet", bands, pretrained_weights[1]).eval() for bands in (1, 3)
    )
    torch.testing.assert_close(one_band(grayscale)[-1], three_bands(grayscale.expand(1, 3, 32, 32))[-1])


def test_mismatched_or_unreadable_weights_raise_input_error(pretrained_weights):
    weights, path = pretrained_weights
    with pytest.raises(InputError, match="do not match resnet10t"):
        create_model("linknet34", encoder="resnet10t", pretrained=path)
    save_file(weights | {"layer1.1.conv1.weight": torch.zeros(1)}, path)
    with pytest.raises(InputError, match=r"has no layer1\.1"):
        create_model("linknet34", pretrained=path, **TINY_SETTINGS)
    path.write_text("<html>")
    for unreadable in (path, path.with_name("missing.safetensors"), path.parent):
        with pytest.raises(InputError, match="Could not read the weights"):
            create_model("linknet34", pretrained=unreadable, **TINY_SETTINGS)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("unit", {}, "Did you mean 'unet'"),
        ("unet", {"widht": 8}, "It has: width, levels"),
        ("unet", {"circuit_depth": 2}, "no setting 'circuit_depth'"),
        ("unet", {"width": 0}, "an integer of at least 1"),
        ("unet", {"width": 8.5}, "an integer"),
        ("unet", {"pretrained": "weights.safetensors"}, "no encoder"),
        ("unet", {"stem_stride": 3}, "stem_stride must be 1 or 2, not 3"),
        ("dcnn", {"downscale": 0.5}, "an integer of at least 1"),
        ("qdcnn", {"downscale": 17}, "downscale must be at most 16, not 17"),
        ("qdcnn", {"qubits": 7}, "qubits must be from 2 to 6"),
        ("qdcnn", {"circuit_count": 10**6}, "circuit_count must be an integer from 1 to"),
        ("qdcnn", {"stem_stride": 3}, "must be 1 or 2"),
        ("qdcnn", {"quantum_layer_count": 5}, "at most 4"),
        ("qdcnn", {"angle_optimizer": "aoo"}, "Did you mean 'aoa'"),
        ("qdcnn", {"trainable_angles": "false"}, "true or false"),
        ("dcnn", {"quantum": True, "circuit_count": "all"}, "circuit_count must be an integer"),
        ("saunet", {"revision": 3}, "revision must be 1 or 2, not 3"),
        ("pccau", {"pyramid": "false"}, "true or false"),
        ("pccau", {"width": 8, "heads": 3}, "multiple of heads"),
        ("msau", {"width": 8, "edge_ratio": 2.0}, "edge_ratio"),
        ("sdunet", {"sweep_length": 4}, "odd"),
        ("sdunet", {"dropout": "much"}, "a number"),
        ("linknet34", {"encoder": "resnet19"}, "Unknown encoder"),
        ("linknet34", {"encoder": "test_vit"}, "Unsupported encoder"),
    ],
)
def test_invalid_setting_error_names_the_cause(name, settings, message):
    with pytest.raises(InputError, match=message):
        create_model(name, **settings)


@pytest.mark.parametrize("name", ["qdcnn", "qcnn", "dcnn", "resunet"])
def test_quantum_network_has_exactly_one_quanvolution(name):
    network = create_model(name, quantum=True, width=4, circuit_depth=3, trainable_angles=True)
    (layer,) = (module for module in network.modules() if isinstance(module, Quanvolution))
    assert any(angles.requires_grad for angles in layer.parameters())


def test_reach_covers_the_receptive_field_of_further_quantum_layers():
    torch.manual_seed(0)
    network = create_model("qdcnn", width=4, qubits=5, dilation=4, circuit_count=3, quantum_layer_count=2).eval()
    images = torch.randn(1, 3, 4, 200, requires_grad=True)
    network(images)[..., 100].sum().backward()
    assert (images.grad.nonzero()[:, 3] - 100).abs().max() == pytest.approx(network.reach, abs=network.stride / 2)


@pytest.mark.parametrize(("quantum", "expected_names"), [(True, ["width"]), (False, ["width", "circuit_depth"])])
def test_custom_factory_receives_circuit_settings_only_without_a_quantum_stem(quantum, expected_names):
    received_names = []

    def create_module(in_channels, **settings):
        received_names.extend(settings)
        return torch.nn.Conv2d(in_channels, 1, 1)

    network = create_custom_model(create_module, 3, quantum=quantum, width=4, circuit_depth=3)
    depths = [module.circuits.axes.shape[1] for module in network.modules() if isinstance(module, Quanvolution)]
    assert received_names == expected_names
    assert depths == ([3] if quantum else [])
