"""Decoded data sets on disk: built once, shared between processes, and evicted only while no process uses them.

An entry is a directory that is created by an atomic rename. A process that builds or maps one holds a lock file inside
it. The operating system releases that lock when the process exits, so every entry becomes evictable after a crash.
"""

import errno
import json
import os
import secrets
import shutil
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, Timeout
from platformdirs import user_cache_path

from aoa.trainers.atomic_write import PARTIAL_PREFIX, write_atomically
from aoa.trainers.data.dataset import Scenes
from aoa.trainers.data.overlap.extents import Extents
from aoa.trainers.errors import InputError
from aoa.trainers.file_locks import create_file_lock

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
DATA_SUFFIXES = (".pixels", ".labels", ".lines")
MAX_BYTES = 32 << 30
MAX_IDLE_SECONDS = 30 * 24 * 3600
RESERVED_BYTES = 64 << 20  # left free for the study's own files
CACHE_LOCATION_HINT = "Set the AOA_TUNE_CACHE variable to another directory"


def get_cache_root() -> Path:
    """Return the directory that AOA_TUNE_CACHE names, or else the user's cache directory."""
    return Path(os.environ.get("AOA_TUNE_CACHE") or user_cache_path("aoa-tune")).expanduser().absolute()


@contextmanager
def translate_disk_errors(directory: Path) -> Iterator[None]:
    """Convert an OSError into an InputError that names `directory` and the remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"The disk that holds {directory} is full. {CACHE_LOCATION_HINT}, or free some space."
            ) from error
        raise InputError(
            f"Cannot write to the cache {directory}: {error.strerror or error}. {CACHE_LOCATION_HINT}."
        ) from error


class Lease:
    """Protects `directory` from eviction for the lifetime of this object. Create it only under the cache lock."""

    def __init__(self, directory: Path) -> None:
        lock = create_file_lock(directory / f"{secrets.token_hex(8)}.lease", thread_local=False)
        lock.acquire()
        self.release = weakref.finalize(self, _release_lease, lock, os.getpid())


class CacheEntry:
    """A decoded data set in `directory`, described by `manifest` and leased for the lifetime of this object."""

    def __init__(self, directory: Path, manifest: dict[str, Any]) -> None:
        self.directory, self.manifest, self.lease = directory, manifest, Lease(directory)
        os.utime(directory / MANIFEST_FILE)

    def map_scenes(self, split: str) -> Scenes:
        """Return the scenes of `split`, which keep this entry leased and are pickled by reference."""
        scenes = map_split_files(self.directory, self.manifest, split)
        object.__setattr__(scenes, "reopen", (_reopen_scenes, (self.directory, split)))
        weakref.finalize(scenes, id, self)  # keeps the entry and its lease alive until `scenes` is collected
        return scenes


def map_split_files(directory: Path, manifest: dict[str, Any], split: str) -> Scenes:
    """Map the files of `split` in `directory`, which `manifest` describes."""
    values = manifest["splits"][split]
    shapes = np.array(values["shapes"], np.int64).reshape(-1, 2)
    pixel_count = int(shapes.prod(axis=1).sum())

    def map_array(suffix: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        path = directory / f"{split}.{suffix}"
        return np.memmap(path, dtype, "r", shape=shape) if shape[0] else np.empty(shape, dtype)

    vertex_counts = values.get("vertex_counts", [])
    offsets = np.cumsum([0, *(count or 0 for count in vertex_counts)]).tolist()
    vertices = map_array("lines", "float64", (offsets[-1], 2))

    return Scenes(
        tuple(values["names"]),
        shapes,
        map_array("pixels", manifest["dtype"], (pixel_count, len(manifest["bands"]))),
        map_array("labels", "uint8", (pixel_count,)),
        np.array(values["valid_counts"], np.int64),
        np.array(values["road_counts"], np.int64),
        tuple(values["digests"]),
        Extents(np.array(values["frames"]), np.array(values["corners"]), shapes) if "frames" in values else None,
        tuple(
            None if count is None else vertices[offset : offset + count]
            for offset, count in zip(offsets, vertex_counts, strict=False)
        ),
    )


def fetch_entry(key: str, build: Callable[[Path], dict[str, Any]]) -> CacheEntry:
    """Return the entry for `key`. If it is missing, `build` fills a temporary directory and returns the manifest."""
    directory = get_cache_root() / "decoded" / key
    with translate_disk_errors(directory.parent):
        directory.parent.mkdir(parents=True, exist_ok=True)
        if entry := _open_entry(directory):
            return entry
        # A few shared lock files, since one for each key could never be deleted safely.
        with create_file_lock(directory.parent / f"build-{key[:2]}.lock"):
            return _open_entry(directory) or _build_entry(directory, build)


def find_entry(key: str) -> CacheEntry | None:
    """Return the entry for `key` if it is cached."""
    directory = get_cache_root() / "decoded" / key
    with translate_disk_errors(directory.parent):
        return _open_entry(directory) if directory.is_dir() else None


def reserve_space(temporary_path: Path, required_bytes: int) -> None:
    """Evict unused entries, least recently used first, until `required_bytes` fit the cache and the disk."""
    root = temporary_path.parent
    with _create_cache_lock(root):
        directories = sorted((path for path in root.iterdir() if path.is_dir()), key=_get_last_use_time)
        sizes = {directory: sum(_get_file_sizes(directory).values()) for directory in directories}
        for directory in directories:
            is_over_capacity = (
                sum(sizes.values()) + required_bytes > MAX_BYTES
                or shutil.disk_usage(root).free < required_bytes + RESERVED_BYTES
            )
            if (is_over_capacity or time.time() - _get_last_use_time(directory) > MAX_IDLE_SECONDS) and not _is_leased(
                directory
            ):
                shutil.rmtree(directory, ignore_errors=True)
                del sizes[directory]
    if (free := shutil.disk_usage(root).free) < required_bytes + RESERVED_BYTES:
        raise InputError(
            f"The decoded data needs {(required_bytes + RESERVED_BYTES) / 1e9:.2f} GB in {root}, "
            f"but only {free / 1e9:.2f} GB is free on that disk. {CACHE_LOCATION_HINT}, or free some space."
        )


def _build_entry(directory: Path, build: Callable[[Path], dict[str, Any]]) -> CacheEntry:
    temporary_path = directory.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(8)}")
    with _create_cache_lock(directory.parent):
        temporary_path.mkdir()
        lease = Lease(temporary_path)
    try:
        manifest = build(temporary_path) | {"format": FORMAT_VERSION, "sizes": _get_file_sizes(temporary_path)}
        text = json.dumps(manifest)
        write_atomically(temporary_path / MANIFEST_FILE, text)
        with _create_cache_lock(directory.parent):
            lease.release()
            shutil.rmtree(directory, ignore_errors=True)  # a corrupt entry
            temporary_path.rename(directory)
            return CacheEntry(directory, json.loads(text))
    finally:
        lease.release()
        shutil.rmtree(temporary_path, ignore_errors=True)


def _open_entry(directory: Path) -> CacheEntry | None:
    with _create_cache_lock(directory.parent):
        try:
            manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        is_complete = manifest["format"] == FORMAT_VERSION and manifest["sizes"] == _get_file_sizes(directory)
        return CacheEntry(directory, manifest) if is_complete else None


def _reopen_scenes(directory: Path, split: str) -> Scenes:
    entry = _open_entry(directory) if directory.is_dir() else None
    if entry is None:
        raise InputError(f"The decoded data {directory} was evicted or is on another host. Load the data set again.")
    return entry.map_scenes(split)


def _create_cache_lock(root: Path) -> BaseFileLock:
    return create_file_lock(root / "cache.lock")


def _release_lease(lock: BaseFileLock, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not release its parent's lease
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _is_leased(directory: Path) -> bool:
    try:
        for path in directory.glob("*.lease"):
            with create_file_lock(path, timeout=0):
                pass
    except Timeout:
        return True
    return False


def _get_last_use_time(directory: Path) -> float:
    """Return 0 for an incomplete entry, so that it is evicted first."""
    try:
        return (directory / MANIFEST_FILE).stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _get_file_sizes(directory: Path) -> dict[str, int]:
    sizes = {}
    with suppress(FileNotFoundError):  # a failed build is deleting its directory
        sizes = {path.name: path.stat().st_size for path in directory.iterdir() if path.suffix in DATA_SUFFIXES}
    return sizes
