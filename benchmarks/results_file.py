"""A CSV file of benchmark results, with one row per run, that several threads and processes can extend."""

import hashlib
import tempfile
from pathlib import Path

import filelock
import pandas

from aoa.trainers.atomic_write import write_atomically


def read_results(path: Path) -> list[dict]:
    """Return the rows of the file at `path`, which need not exist."""
    return pandas.read_csv(path).to_dict("records") if path.exists() else []


def has_result(path: Path, key: dict) -> bool:
    """Return whether a row of the file at `path` has all the values of `key`."""
    return any(key.items() <= row.items() for row in read_results(path))


def create_lock(path: Path, key: dict | None = None) -> filelock.BaseFileLock:
    """Return the lock of the file at `path`, or of the run `key` in it. Lock files stay out of the repository."""
    digest = hashlib.sha256(repr((path.resolve(), key)).encode()).hexdigest()[:16]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"aoa-tune-benchmark-{digest}.lock"))


def add_result(path: Path, key: dict, values: dict) -> None:
    """Add a row of `key` and `values` to the file at `path`, which stays sorted by the columns of `key`."""
    with create_lock(path):
        rows = pandas.DataFrame([*read_results(path), key | values])
        write_atomically(path, rows.sort_values(list(key)).round(4).to_csv(index=False))
