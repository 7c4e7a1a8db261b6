"""Creates networks and predictors from stored models."""

from pathlib import Path

import torch

from aoa.trainers.checkpoints.metadata import ModelMetadata, read_metadata
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint
from aoa.trainers.errors import InputError
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models import create_model
from aoa.trainers.models.custom import ModelFactory, create_custom_model
from aoa.trainers.models.network import Network
from aoa.trainers.prediction import Predictor
from aoa.trainers.prediction.batch_norm_folding import fold_batch_norm


def build_network(
    metadata: ModelMetadata, model_factory: ModelFactory | None = None, *, skip_pretrained: bool = False
) -> Network:
    """Create an untrained network of the architecture that `metadata` describes.

    Args:
        metadata: The architecture and its settings.
        model_factory: Required for a custom model, because a stored function name is never imported.
        skip_pretrained: Do not load pretrained encoder weights, for a caller that loads all weights itself.
    """
    _, settings = split_parameters(metadata.parameters)
    if metadata.own_builder is None:
        return create_model(
            metadata.network, len(metadata.bands), **settings | ({"pretrained": False} if skip_pretrained else {})
        )
    if model_factory is None:
        raise InputError(
            f"This network was built by {metadata.own_builder!r}. Stored function names are never imported: "
            "pass that function with --model MODULE:FUNCTION."
        )
    return create_custom_model(model_factory, len(metadata.bands), **settings)


def create_predictor(network: Network, metadata: ModelMetadata, device: torch.device) -> Predictor:
    """Return a predictor for `network`, which is on `device`, with the preprocessing and threshold of `metadata`."""
    return Predictor(
        network=network,
        bands=metadata.bands,
        mean=metadata.mean,
        std=metadata.std,
        crop_size=metadata.crop,
        device=device,
        threshold=metadata.threshold,
        band_count=metadata.band_count,
        dtype=metadata.dtype,
        band_meanings=metadata.band_meanings,
        ground_resolution=metadata.ground_resolution,
        # A custom model may not support deep copies.
        inference_network=None if metadata.own_builder else fold_batch_norm(network),
    )


def load_predictor(source: Path | bytes, device: torch.device, model_factory: ModelFactory | None = None) -> Predictor:
    """Load a stored model for prediction.

    Args:
        source: The path or the content of a model file.
        device: The device to predict on.
        model_factory: Required for a custom model.
    """
    metadata = read_metadata(source)
    network = build_network(metadata, model_factory, skip_pretrained=True)
    try:
        network.load_state_dict(deserialize_checkpoint(source)[0])
    except RuntimeError as error:
        raise InputError(f"The stored weights do not match the network. {' '.join(str(error).split())[:300]}") from None
    return create_predictor(network.to(device).eval(), metadata, device)
