"""One small real study, shared by the command tests."""

import shutil
from pathlib import Path

import pytest

from aoa.studies import run_study


@pytest.fixture(scope="session")
def finished_run(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "first"
    run_study(
        "qdcnn", data=data, out=directory, trials=8, samples=160, final_samples=640, crop=16, device="cpu", quiet=True
    )
    return directory


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of `finished_run` at another path."""
    return Path(shutil.copytree(finished_run, tmp_path / "moved"))
