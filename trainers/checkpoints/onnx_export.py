"""Exports a trained network as one ONNX file, which requires neither torch nor this package."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from aoa.trainers.atomic_write import atomic_path
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.errors import InputError
from aoa.trainers.normalization import normalize_pixels

ONNX_METADATA_KEYS = {"threshold", "bands", "band_meanings", "ground_resolution", "crop", "dtype"}


class PixelsToProbability(nn.Module):
    """Normalizes raw pixels by `mean` and `std`, and applies `network` and a sigmoid. Non-finite pixels are no-data."""

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32))
        self.std = nn.Buffer(torch.tensor(std, dtype=torch.float32))

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.permute(0, 2, 3, 1)
        images = normalize_pixels(pixels, pixels.isfinite().all(dim=-1), self.mean, self.std)
        return self.network(images.permute(0, 3, 1, 2)).sigmoid()


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    """The exporter logs and warns about its internals, which a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)


def format_onnx_metadata(metadata: ModelMetadata) -> dict[str, str]:
    """Return what a consumer of the ONNX file needs from `metadata`. Undeclared values are omitted."""
    values = metadata.model_dump(include=ONNX_METADATA_KEYS, exclude_none=True)
    return {key: ",".join(map(str, value)) if isinstance(value, tuple) else str(value) for key, value in values.items()}


def export_onnx(
    network: nn.Module, mean: Sequence[float], std: Sequence[float], path: Path, metadata: dict[str, str]
) -> None:
    """Write a model from `pixels` (N, C, H, W) to `road` (N, 1, H, W), both float32, for any N, H and W.

    Args:
        network: The trained network. It is not modified.
        mean: The mean of each band in the training data.
        std: The standard deviation of each band.
        path: The output file, which is replaced atomically.
        metadata: Stored as the model's `metadata_props`.
    """
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise InputError('Exporting needs the ONNX extra. In the checkout, run: pip install -e ".[onnx]"')
    model = PixelsToProbability(copy.deepcopy(network), mean, std).cpu().eval().requires_grad_(False)
    # At every level of the network, the tracer specializes a dimension of size 1 and unifies equal dimensions.
    stride = max(getattr(network, "stride", 1), 32)
    example_input = torch.zeros(2, len(mean), 3 * stride + 1, 4 * stride + 3)
    try:
        with _suppress_exporter_output():
            program = torch.onnx.export(
                model,
                (example_input,),
                input_names=["pixels"],
                output_names=["road"],
                dynamic_shapes=[{0: "batch", 2: "height", 3: "width"}],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:  # a custom model may use any operation
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export this network for images of any size: {cause}") from error
    assert program is not None
    program.model.metadata_props.update(metadata)
    with atomic_path(Path(path)) as temporary_path:
        program.save(temporary_path, external_data=False)
