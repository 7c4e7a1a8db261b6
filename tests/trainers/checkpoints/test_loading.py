import json
from functools import partial

import pytest
import safetensors.torch
import torch

from aoa.trainers.checkpoints.loading import build_network, load_predictor
from aoa.trainers.checkpoints.metadata import (
    METADATA_KEY,
    CorruptCheckpointError,
    ModelMetadata,
    read_header,
    read_metadata,
)
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint, serialize_model
from aoa.trainers.errors import InputError

CPU = torch.device("cpu")
METADATA = ModelMetadata(
    network="qdcnn",
    parameters={"learning_rate": 0.1, "circuit_depth": 3, "trainable_angles": True},
    bands=(3, 1),
    mean=(1, 2),
    std=(3, 4),
    crop=32,
    threshold=0.3,
)


class ReshapingConvolution(torch.nn.Conv2d):
    def forward(self, images):
        features = super().forward(images)
        return features.view(len(images), -1).view(features.shape).sum(1, keepdim=True)


def create_custom_network(in_channels, **_):
    return ReshapingConvolution(in_channels, 4, 3, padding=1)


def test_weights_and_metadata_round_trip():
    network, images = build_network(METADATA).to(memory_format=torch.channels_last).eval(), torch.randn(1, 2, 9, 9)
    content = serialize_model(network, METADATA)
    predictor = load_predictor(content, CPU)
    assert read_metadata(content) == METADATA
    assert (predictor.threshold, predictor.bands) == (0.3, (3, 1))
    torch.testing.assert_close(predictor.network(images), network(images))


def test_stored_factory_name_is_never_imported():
    metadata = METADATA.model_copy(update={"own_builder": "os:abort"})
    content = serialize_model(build_network(metadata, create_custom_network), metadata)
    with pytest.raises(InputError, match="--model"):
        load_predictor(content, CPU)
    network = load_predictor(content, CPU, create_custom_network).network.to(memory_format=torch.channels_last)
    assert network(torch.randn(2, 2, 5, 7)).shape == (2, 1, 5, 7)


@pytest.mark.parametrize(
    "read", [read_header, read_metadata, deserialize_checkpoint, partial(load_predictor, device=CPU)]
)
def test_every_reader_reports_truncation_at_any_offset(tmp_path, read):
    content, path = serialize_model(build_network(METADATA), METADATA), tmp_path / "best.safetensors"
    for size in (0, 3, 8, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(
            CorruptCheckpointError, match=rf"best\.safetensors is damaged: it is truncated to {size:,} "
        ):
            read(path)
        with pytest.raises(CorruptCheckpointError, match="truncated"):
            read(content[:size])


def test_foreign_and_extended_files_are_corrupt():
    model, state = serialize_model(build_network(METADATA), METADATA), serialize_checkpoint({}, {"step": 1})
    for content in (b"\xff" * 99, bytes(99), safetensors.torch.save({"a": torch.ones(1)}), model + b"\0", state):
        with pytest.raises(CorruptCheckpointError, match="damaged"):
            read_metadata(content)


def test_newer_format_is_not_corrupt():
    with pytest.raises(InputError, match="Upgrade") as error:
        read_header(safetensors.torch.save({}, {METADATA_KEY: json.dumps({"format": 99})}))
    assert not isinstance(error.value, CorruptCheckpointError)
