"""Tensors and JSON values as safetensors, so that opening a checkpoint executes no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from aoa.trainers.checkpoints.checksum import add_checksum, verify_checkpoint
from aoa.trainers.checkpoints.metadata import (
    CHECKPOINT_FORMAT,
    METADATA_KEY,
    CorruptCheckpointError,
    ModelMetadata,
    format_source,
    read_header,
)
from aoa.trainers.models.network import Network


def serialize_checkpoint(tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> bytes:
    """Return a safetensors file that holds `tensors`, with the JSON-serializable `values` in its header."""
    # safetensors rejects tensors that are channels-last or share memory.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = {METADATA_KEY: json.dumps({"format": CHECKPOINT_FORMAT, **values})}
    return add_checksum(safetensors.torch.save(copies, header))


def deserialize_checkpoint(source: Path | bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and header values of `source`, a path or the file's content. Verifies the checksum."""
    values = read_header(source)
    content = source if isinstance(source, bytes) else source.read_bytes()
    verify_checkpoint(content, format_source(source))
    try:
        return safetensors.torch.load(content), values
    except safetensors.SafetensorError as error:
        raise CorruptCheckpointError(f"{format_source(source)} is damaged: {error}") from None


def serialize_model(network: Network, metadata: ModelMetadata) -> bytes:
    """Return a safetensors file that holds the weights of `network`, with `metadata` in its header."""
    return serialize_checkpoint(network.state_dict(), metadata.model_dump(mode="json"))
