"""Decides whether an existing file may be replaced by a new result.

Every result ends with a record of two SHA-256 digests: of its input, and of its own preceding bytes. The
record moves with the file, so no manifest can get lost or out of date.
"""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import ExifTags

from aoa.trainers.data.rasters.exif import read_tiff_tags

SOFTWARE_NAME = "aoa-tune"  # the TIFFTAG_SOFTWARE of every map, and the keyword of the record
OVERLAY_SUFFIX = "_overlay.png"
_RECORD = re.compile(rb"aoa-tune\0input=([0-9a-f]{64}) content=")
_MAX_RECORD_BYTES = 256
_PNG_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
# Viewers add statistics to a map's .aux.xml. Only these elements change what the map means.
_SIDECAR_GEOREFERENCE = re.compile(rb"<(SRS|GeoTransform|GCPList)\b(.*?)</\1>", re.DOTALL)
_READ_BYTES = 1 << 20


def compute_input_digest(paths: Iterable[Path], georeference: dict[str, Any]) -> str:
    """Return a digest that identifies an input by content and position, and not by name.

    Args:
        paths: The image file, and the sources of a VRT.
        georeference: Its `get_georeference()`. Sidecars count only through this, because viewers rewrite them.
    """
    transform, crs, rpcs = (georeference.get(key) for key in ("transform", "crs", "rpcs"))
    points = [(point.row, point.col, point.x, point.y) for point in georeference.get("gcps") or ()]
    position = transform and tuple(transform), crs and crs.to_wkt(), rpcs and rpcs.to_dict(), points
    file_digests = [_hash_prefix(path, path.stat().st_size) for path in paths]
    return hashlib.sha256(repr((file_digests, position)).encode()).hexdigest()


def append_record(path: Path, input_digest: str) -> None:
    """Mark the complete TIFF, PNG or GeoPackage file `path` as a result of the input with `input_digest`."""
    size = path.stat().st_size - (len(_PNG_END_CHUNK) if path.suffix == ".png" else 0)
    record = _format_record(path, input_digest, _compute_content_digest(path, size))
    with path.open("rb+") as file:
        file.seek(size)
        file.write(record)


def find_conflict(path: Path, input_digest: str) -> str | None:
    """Return why `path` must not be replaced by a result of the input with `input_digest`, or None if it may be."""
    if not os.path.lexists(path):
        has_orphaned_sidecar = bool(_read_sidecar_georeference(path))
        return f"would be georeferenced by the existing {get_sidecar_path(path).name}" if has_orphaned_sidecar else None
    if any(journal.is_file() and journal.stat().st_size for journal in _get_journal_paths(path)):
        return "is being edited in another program"
    tail = _read_tail(path)
    if not (match := _RECORD.search(tail)):
        if _has_software_tag(path):
            return "was modified after it was written, or comes from aoa-tune 0.1.0, which did not record its input"
        return "exists and is not an unchanged result of aoa-tune"
    if match[1].decode() != input_digest:
        return "is the result of a different image"
    size = path.stat().st_size - len(_format_record(path, input_digest, input_digest))
    is_unchanged = tail.endswith(_format_record(path, input_digest, _compute_content_digest(path, size)))
    return None if is_unchanged else "was modified after it was written"


def is_result(path: Path) -> bool:
    """Return whether `path` is a map or an overlay, also a modified one or one without a record."""
    if path.name.endswith(OVERLAY_SUFFIX):
        map_path = path.with_name(f"{path.name.removesuffix(OVERLAY_SUFFIX)}.tif")
        return bool(_RECORD.search(_read_tail(path))) or _has_software_tag(map_path)
    return _has_software_tag(path)


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the .aux.xml that GDAL reads with `path`."""
    return path.with_name(f"{path.name}.aux.xml")


def list_dependent_paths(path: Path) -> list[Path]:
    """Return the files beside the result `path` that readers would also apply to its replacement."""
    if path.suffix == ".gpkg":
        return [*_get_journal_paths(path), Path(f"{path}-shm")]
    return [get_sidecar_path(path), Path(f"{path}.ovr")] if path.suffix == ".tif" else []


def _get_journal_paths(path: Path) -> list[Path]:
    return [Path(f"{path}-wal"), Path(f"{path}-journal")]


def _format_record(path: Path, input_digest: str, content_digest: str) -> bytes:
    text = f"{SOFTWARE_NAME}\0input={input_digest} content={content_digest}".encode()
    if path.suffix != ".png":
        return text  # TIFF and SQLite readers ignore bytes that the file's structure does not refer to
    chunk = b"tEXt" + text
    return struct.pack(">I", len(text)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + _PNG_END_CHUNK


def _compute_content_digest(path: Path, size: int) -> str:
    return hashlib.sha256(repr((_hash_prefix(path, size), _read_sidecar_georeference(path))).encode()).hexdigest()


def _hash_prefix(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, size - offset)))
    return digest.hexdigest()


def _read_tail(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MAX_RECORD_BYTES))
        return file.read()


def _read_sidecar_georeference(path: Path) -> list[tuple[bytes, bytes]]:
    sidecar_path = get_sidecar_path(path)
    return _SIDECAR_GEOREFERENCE.findall(sidecar_path.read_bytes()) if sidecar_path.is_file() else []


def _has_software_tag(path: Path) -> bool:
    """Read the tag with Pillow, because GDAL also parses the CRS, which is slow for many tiles."""
    if path.suffix != ".tif" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            tags = read_tiff_tags(file)
            return (tags.get(ExifTags.Base.Software), tags.get(ExifTags.Base.SamplesPerPixel)) == (SOFTWARE_NAME, 1)
    except (SyntaxError, ValueError, IndexError, OSError, struct.error):
        return False
