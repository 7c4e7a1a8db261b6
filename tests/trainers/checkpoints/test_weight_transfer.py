import pytest
import torch
from torch import nn

from aoa.trainers.checkpoints.band_mapping import BandMapping, describe_band_mapping, map_bands
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.checkpoints.serialization import serialize_model
from aoa.trainers.checkpoints.weight_transfer import load_transferred_weights, transfer_weights
from aoa.trainers.errors import InputError

RGB = ("red", "green", "blue")


def create_metadata(bands=3, meanings=None, *, band_count=None, network="unet", own_builder=None, **parameters):
    bands = tuple(range(1, bands + 1)) if isinstance(bands, int) else bands
    values = {"bands": bands, "band_count": band_count or len(bands), "band_meanings": meanings}
    return ModelMetadata(
        network=network, own_builder=own_builder, parameters=parameters, mean=(), std=(), crop=32, **values
    )


def create_transferred_pair(indices, model_factory=None, source_downscale=1, **settings):
    """Return a three-band network with trained batch norms, its conversion to `indices`, and the transfer's result."""
    torch.manual_seed(1)
    settings["own_builder"] = model_factory and "test:build"
    metadata = create_metadata(**settings, **({} if model_factory else {"downscale": source_downscale}))
    source = build_network(metadata, model_factory)
    with torch.no_grad():
        source(torch.randn(2, 3, 32, 32))
    weights = transfer_weights(serialize_model(source, metadata), BandMapping(indices, 3), model_factory)
    target = build_network(create_metadata(len(indices), **settings), model_factory)
    load_transferred_weights(target, weights.tensors)
    return source.eval(), target.eval(), weights


def build_with_input_norm(in_channels):
    return nn.Sequential(nn.BatchNorm2d(in_channels), nn.Conv2d(in_channels, 1, 3, padding=1))


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ((3, RGB), (4, ("blue", "green", "red", "nir")), (2, 1, 0, None)),
        ((3, None), (4, ("blue", "green", "red", "nir")), (2, 1, 0, None)),
        ((4, ("nir", *RGB)), (3, None), (1, 2, 3)),
        ((3, RGB), (3, ("nir", "red", "green")), (None, 0, 1)),
        ((3, None), ((3, 1), ("blue", "red")), (2, 0)),
        ((3, RGB), (4, None), (0, 1, 2, None)),
        ((3, None), ((3, 2, 1), None), (2, 1, 0)),
        ((3, RGB), (1, None), (None,)),
        ((3, RGB), (1, ("green",)), (1,)),
        ((1, None), (1, None), (0,)),
    ],
)
def test_bands_match_by_meaning_then_number_then_position(source, target, expected):
    assert map_bands(create_metadata(*source), create_metadata(*target)).source_indices == expected


def test_missing_source_band_is_the_mean_of_the_matched_bands():
    source, target = create_metadata(3, RGB), create_metadata(3, ("nir", "red", "green"))
    mapping = map_bands(source, target)
    assert mapping.create_matrix().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0.5, 0.5]]
    description = describe_band_mapping(mapping, source, target)
    assert "band 1 (nir) starts at zero; band 2 (red) takes the weights of band 1 (red)" in description
    assert "source's band 3 (blue) are divided" in description


@pytest.mark.parametrize(
    ("settings", "indices"),
    [
        ({"network": "dcnn", "width": 4, "stem_width": 4, "stem_stride": 2}, (2, 1, 0, None)),
        ({"network": "resunet", "width": 3}, (1, 2, 0)),  # hidden layers are as wide as the input
        ({"network": "pccau", "width": 4, "key_grid": 2}, (None, 2, 1, 0)),
        ({"network": "qdcnn", "width": 4, "circuit_count": 6}, (1, 2, 0)),
        ({"network": "qdcnn", "width": 4, "circuit_count": 3, "stem_stride": 2, "shared_turns": True}, (1, 2, 0)),
        ({"network": "qcnn", "qubits": 3, "circuit_count": 3, "mix_bands": True, "quantum_layer_count": 2}, (1, 2, 0)),
        ({"network": "dcnn", "quantum": True, "gate_set": "qaoa", "angle_optimizer": "aoa"}, (2, None, 0, 1)),
        ({"network": "unet", "width": 4, "levels": 2, "quantum": True}, (2, None, 0, 1)),
        ({"model_factory": build_with_input_norm}, (2, None, 0, 1)),
    ],
)
def test_reordered_and_added_bands_preserve_the_function(settings, indices):
    source, target, _ = create_transferred_pair(indices, **settings)
    images = torch.randn(1, 3, 32, 32)
    bands = [torch.randn(1, 32, 32) if index is None else images[:, index] for index in indices]
    torch.testing.assert_close(target(torch.stack(bands, 1)), source(images), atol=1e-5, rtol=1e-4)


def test_single_band_acts_as_a_gray_image_and_keeps_rotation_symmetry():
    source, target, _ = create_transferred_pair((None,), network="dcnn", width=4, stem_width=4, shared_turns=True)
    image = torch.randn(1, 1, 32, 32)
    torch.testing.assert_close(target(image), source(image.expand(-1, 3, -1, -1)))
    target.train()  # the running statistics of one batch are not symmetric
    torch.testing.assert_close(target(image.rot90(1, (2, 3))), target(image).rot90(1, (2, 3)))


def test_weights_load_at_another_downscale():
    source, target, _ = create_transferred_pair((0, 1, 2), source_downscale=2, width=4, levels=2)
    images = torch.randn(1, 3, 16, 16)
    assert torch.equal(target(images), source.network(images))


def test_circuits_that_read_other_bands_are_counted():
    assert create_transferred_pair((0, 1, 2, None), network="qdcnn", circuit_count=3)[2].changed_circuit_count == 3


def test_second_quantum_layer_is_copied_when_the_stem_grows_with_the_bands():
    settings = {"network": "qdcnn", "width": 2, "qubits": 2, "circuit_count": 2, "quantum_layer_count": 2}
    source, target, weights = create_transferred_pair((0, 1, 2, None, None), **settings)
    assert weights.changed_circuit_count == 2
    torch.testing.assert_close(target.dilated.state_dict(), source.dilated.state_dict(), rtol=0, atol=0)


def test_custom_model_that_ignores_the_band_count_is_rejected():
    with pytest.raises(InputError, match="depends on in_channels"):
        create_transferred_pair((2, 1, 0), lambda in_channels: nn.Conv2d(3, 1, 1))
