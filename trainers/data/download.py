"""Downloads the Massachusetts Roads dataset (V. Mnih, Machine Learning for Aerial Image Labeling, 2013)."""

import io
import re
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from threading import Event
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from PIL import TiffImagePlugin

from aoa.trainers.atomic_write import replace_file, write_atomically
from aoa.trainers.data.cache import get_cache_root, translate_disk_errors
from aoa.trainers.data.parallel import ProgressCallback, run_parallel
from aoa.trainers.errors import InputError
from aoa.trainers.file_locks import create_file_lock

BASE_URL = "https://www.cs.toronto.edu/~vmnih/data/mass_roads/"
SPLITS = ("train", "valid", "test")
# Only a plain file name is taken from a link, so an index cannot refer to another host or directory.
LINK_PATTERN = re.compile(r"""href=["']?(?:[^"'>\s]*/)?(\w[\w-]*\.tiff?)["'>\s]""", re.IGNORECASE | re.ASCII)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
MAX_FILE_BYTES = 100 << 20  # a scene has 7 MB
RETRY_SECONDS = (1, 5)
TIMEOUT_SECONDS = 30
CONNECTION_COUNT = 4

Result = TypeVar("Result")


def download_massachusetts(progress: ProgressCallback | None = None) -> Path:
    """Download the missing files and return the dataset's directory. An interrupted file is resumed.

    Args:
        progress: Called with the task name, the number of downloaded files and the total.
    """
    root = get_cache_root() / "massachusetts"
    listing_path = root / "files.txt"
    with translate_disk_errors(root), create_file_lock(root / "download.lock"):
        if not listing_path.exists():
            names = [name for split in SPLITS for name in _call_with_retries(partial(_list_split, split), split)]
            write_atomically(listing_path, "\n".join(names))
        _download_missing_files(root, listing_path.read_text().splitlines(), progress)
    return root


def _download_missing_files(root: Path, names: list[str], progress: ProgressCallback | None) -> None:
    missing_names = [name for name in names if not (root / name).exists()]
    failed = Event()

    def download_unless_failed(name: str) -> None:
        if not failed.is_set():  # otherwise a dead connection would time out once per file
            try:
                _call_with_retries(partial(_download_file, name, root / name), name)
            except InputError:
                failed.set()
                raise

    def report_progress(task: str, done_count: int, total_count: int) -> None:
        if progress and not failed.is_set():
            progress(task, len(names) - total_count + done_count, len(names))

    errors: list[str] = []
    run_parallel(download_unless_failed, missing_names, "Downloading", report_progress, errors, CONNECTION_COUNT)
    if errors:
        raise InputError(errors[0])


def _call_with_retries(function: Callable[[], Result], name: str) -> Result:
    delays = list(RETRY_SECONDS)
    while True:
        try:
            return function()
        except (OSError, HTTPException) as error:
            if not delays:
                raise InputError(
                    f"Cannot download {BASE_URL}{name}: {error}. The same command resumes the download. "
                    "If you already have the dataset, pass its directory to --data."
                ) from error
            time.sleep(delays.pop(0))


def _list_split(split: str) -> list[str]:
    image_names, mask_names = _list_directory(f"{split}/sat"), _list_directory(f"{split}/map")
    if len(image_names) != len(mask_names):  # an index without Content-Length may be truncated
        raise HTTPException(f"its indexes list {len(image_names)} images but {len(mask_names)} masks")
    return image_names + mask_names


def _list_directory(directory: str) -> list[str]:
    with urlopen(f"{BASE_URL}{directory}/index.html", timeout=TIMEOUT_SECONDS) as response:
        names = LINK_PATTERN.findall(response.read().decode(errors="replace"))
    if not names:
        raise HTTPException("its index lists no TIFF files")
    return [f"{directory}/{name}" for name in sorted(set(names))]


def _download_file(name: str, path: Path) -> None:
    partial_path, validator_path = (path.with_name(f".{path.name}.{suffix}") for suffix in ("part", "validator"))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without a validator the remote file may have changed, so the download restarts.
    validator = validator_path.read_text() if validator_path.exists() else ""
    offset = partial_path.stat().st_size if validator and partial_path.exists() else 0
    request = Request(BASE_URL + name, headers={"Range": f"bytes={offset}-", "If-Range": validator} if offset else {})
    try:
        response = urlopen(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial_path.unlink(missing_ok=True)
        raise
    with response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            partial_path.unlink(missing_ok=True)
            write_atomically(validator_path, _get_validator(response))
        elif _get_validator(response) not in (validator, "") or not response.headers.get(
            "Content-Range", ""
        ).startswith(f"bytes {offset}-"):
            partial_path.unlink(missing_ok=True)
            raise HTTPException("the server sent a range that does not continue the partial file")
        _append_response(response, partial_path)
    content = partial_path.read_bytes()
    if len(content) > MAX_FILE_BYTES or content[:4] not in TIFF_SIGNATURES:
        partial_path.unlink()
        raise HTTPException("the response is not a TIFF scene")
    _check_tiff_is_complete(content)
    replace_file(partial_path, path)
    validator_path.unlink()


def _get_validator(response: HTTPResponse) -> str:
    etag = response.headers.get("ETag", "")  # If-Range does not allow a weak one
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")


def _append_response(response: HTTPResponse, path: Path) -> None:
    with path.open("ab") as file:
        while file.tell() <= MAX_FILE_BYTES and (chunk := response.read(1 << 16)):
            with translate_disk_errors(path.parent):
                file.write(chunk)
                file.flush()
        if response.length and file.tell() <= MAX_FILE_BYTES:
            raise IncompleteRead(b"", response.length)


class _StrictReader(io.BytesIO):
    """Raises on a short read, about which Pillow would only warn."""

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if len(content) < (size or 0):
            raise HTTPException("the response is truncated")
        return content


def _check_tiff_is_complete(content: bytes) -> None:
    """Raise unless all tags and pixel blocks lie within `content`: without Content-Length, HTTP cannot tell."""
    reader = _StrictReader(content)
    tags = TiffImagePlugin.ImageFileDirectory_v2(reader.read(8))
    reader.seek(tags.next)
    tags.load(reader)
    offsets = tags.get(TiffImagePlugin.STRIPOFFSETS) or tags.get(TiffImagePlugin.TILEOFFSETS, ())
    sizes = tags.get(TiffImagePlugin.STRIPBYTECOUNTS) or tags.get(TiffImagePlugin.TILEBYTECOUNTS, ())
    if any(offset + size > len(content) for offset, size in zip(offsets, sizes, strict=False)):
        raise HTTPException("the response is truncated")
