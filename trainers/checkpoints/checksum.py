"""A CRC-32 in the safetensors header, which detects corruption that leaves the file size unchanged. No torch."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from aoa.trainers.checkpoints.metadata import CorruptCheckpointError, read_header

_CHECKSUM_KEY = "crc32"
_LENGTH_FIELD_BYTES = _DATA_ALIGNMENT = 8


def add_checksum(content: bytes) -> bytes:
    """Return the safetensors file `content` with a checksum of its header and tensor data."""
    header, data = _split_file(content)
    header["__metadata__"][_CHECKSUM_KEY] = _compute_checksum(header, data)
    encoded_header = json.dumps(header, separators=(",", ":")).encode()
    encoded_header += b" " * (-len(encoded_header) % _DATA_ALIGNMENT)
    return b"".join([len(encoded_header).to_bytes(_LENGTH_FIELD_BYTES, "little"), encoded_header, data])


def verify_checkpoint(content: bytes, name: str | Path) -> None:
    """Check the size and the checksum of a model or checkpoint. Files of release 0.1.0 have no checksum.

    Args:
        content: The content of the safetensors file.
        name: The file's name for the error message.

    Raises:
        CorruptCheckpointError: The file is truncated or corrupt.
        InputError: The file is intact and has a newer format.
    """
    is_intact = True
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # `read_header` reports an invalid header
        header, data = _split_file(content)
        stored_checksum = header["__metadata__"].pop(_CHECKSUM_KEY)
        is_intact = stored_checksum == _compute_checksum(header, data)
    if not is_intact:
        raise CorruptCheckpointError(f"{name} is damaged: it is truncated or does not match its checksum.")
    try:
        read_header(content)
    except CorruptCheckpointError:
        raise CorruptCheckpointError(f"{name} is damaged: it is truncated or its header is invalid.") from None


def _split_file(content: bytes) -> tuple[dict[str, Any], memoryview]:
    data_offset = _LENGTH_FIELD_BYTES + int.from_bytes(content[:_LENGTH_FIELD_BYTES], "little")
    return json.loads(content[_LENGTH_FIELD_BYTES:data_offset]), memoryview(content)[data_offset:]


def _compute_checksum(header: dict[str, Any], data: memoryview) -> str:
    return f"{zlib.crc32(data, zlib.crc32(json.dumps(header, sort_keys=True).encode())):08x}"
