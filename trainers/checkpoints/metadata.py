"""Model metadata, stored as JSON in the safetensors header. Reading it does not import torch."""

import io
import json
import os
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from aoa.trainers.errors import InputError

CHECKPOINT_FORMAT = 2
METADATA_KEY = "aoa-tune"
_LENGTH_FIELD_BYTES = 8
_MAX_HEADER_BYTES = 10**8  # the limit of safetensors
# Their layers or default encoder weights differ from those of format 1, which the setting `revision` restores.
_REVISED_NETWORKS = ("sdunet", "saunet", "fcn", "deeplabv3plus", "pspnet", "linknet34", "dlinknet", "coanet", "mecanet")


def get_migrated_settings(stored_format: Any, network: Any, own_builder: Any) -> dict[str, int]:
    """Return the settings that rebuild `network` as it was in `stored_format`. A custom `own_builder` has none."""
    return {"revision": 1} if stored_format == 1 and own_builder is None and network in _REVISED_NETWORKS else {}


class CorruptCheckpointError(InputError):
    """A model or checkpoint is truncated or cannot be parsed. An intact file of a newer format raises `InputError`."""


class ScheduleEntry(BaseModel):
    """The values that changed training hyperparameters had from `samples` on."""

    model_config = ConfigDict(frozen=True)

    samples: int
    parameters: dict[str, int | float]


class ModelMetadata(BaseModel):
    """What is needed to rebuild a network and to apply it. The field names are stored keys and must not change."""

    model_config = ConfigDict(frozen=True)

    format: int = CHECKPOINT_FORMAT
    network: str
    own_builder: str | None = None  # the name of a custom model factory: displayed, never imported
    parameters: dict[str, bool | int | float | str]  # training hyperparameters and network settings
    bands: tuple[int, ...]  # 1-based band indices in the training files
    band_count: int | None = None  # of the training files
    dtype: str | None = None  # of the training pixels
    band_meanings: tuple[str, ...] | None = None  # of each of `bands`, such as "red"; None if undeclared
    ground_resolution: float | None = None  # of the training pixels, in meters; None if undeclared
    road_width: float | None = None  # the mean in the training masks, in pixels
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: int  # the side of a training crop, in pixels
    threshold: float = 0.5
    trial: int = 0
    samples: int = 0  # the number of crops that these weights were trained on
    schedule: tuple[ScheduleEntry, ...] = ()  # changes of `parameters` during the training
    validation: dict[str, float] = {}
    final: bool = False  # whether `validation` is the final score, and not that of the trials' subset
    validation_fraction: float = 1.0  # of the validation split that the final score covers
    test: dict[str, float] = {}  # at `threshold`; never used for selection
    discarded_iou: float | None = None  # of a longer training that did not improve; 0 if it diverged

    @property
    def validation_scope(self) -> str:
        """What `validation` was measured on, as a phrase."""
        if not self.final:
            return "the validation subset"
        fraction = self.validation_fraction
        return "the whole validation split" if fraction == 1 else f"{fraction:.1%} of the validation split"

    @model_validator(mode="before")
    @classmethod
    def _migrate_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        settings = get_migrated_settings(values.get("format"), values.get("network"), values.get("own_builder"))
        if not settings or not isinstance(parameters := values.get("parameters"), dict):
            return values
        return values | {"format": CHECKPOINT_FORMAT, "parameters": parameters | settings}


def check_format(stored_format: Any, supported_format: int, name: object) -> None:
    """Raise `InputError`, naming the file `name`, unless `stored_format` is an integer up to `supported_format`."""
    if not isinstance(stored_format, int) or stored_format > supported_format:
        raise InputError(
            f"{name} has format {stored_format!r}, and this aoa-tune reads up to {supported_format}. Upgrade aoa-tune."
        )


def format_source(source: Path | bytes) -> str:
    """Return the name of the checkpoint `source` for error messages."""
    return "A stored checkpoint" if isinstance(source, bytes) else str(source)


def read_header(source: Path | bytes) -> dict[str, Any]:
    """Return the JSON values in the header of a model or checkpoint.

    Args:
        source: The path or the content of a safetensors file.

    Raises:
        CorruptCheckpointError: The header is invalid, or the file does not have the length that it declares.
        InputError: The format is newer than `CHECKPOINT_FORMAT`.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return _parse_header(file, format_source(source))


def read_metadata(source: Path | bytes) -> ModelMetadata:
    """Return the metadata of the model `source`, a path or the file's content. Raises like `read_header`."""
    try:
        return ModelMetadata.model_validate(read_header(source))
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        raise CorruptCheckpointError(
            f"{format_source(source)} is damaged or is not a model: the header field {field!r} is missing or invalid."
        ) from None


def _parse_header(file: BinaryIO, name: str) -> dict[str, Any]:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header_size = int.from_bytes(file.read(_LENGTH_FIELD_BYTES), "little")
    data_offset = _LENGTH_FIELD_BYTES + header_size
    if header_size <= _MAX_HEADER_BYTES and file_size < data_offset:
        raise CorruptCheckpointError(f"{name} is damaged: it is truncated to {file_size:,} bytes, within its header.")
    try:
        tensor_entries = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        values = json.loads(tensor_entries.pop("__metadata__")[METADATA_KEY])
        stored_format = values["format"]
        expected_size = data_offset + max((entry["data_offsets"][1] for entry in tensor_entries.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CorruptCheckpointError(f"{name} is damaged, or was not written by aoa-tune.") from None
    check_format(stored_format, CHECKPOINT_FORMAT, name)
    if file_size != expected_size:
        problem = "is truncated to" if file_size < expected_size else "has"
        raise CorruptCheckpointError(
            f"{name} is damaged: it {problem} {file_size:,} bytes, but its header declares {expected_size:,}."
        )
    return values
