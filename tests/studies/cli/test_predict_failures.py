"""A full disk or a signal leaves the earlier results and no partial file."""

import io
import os
import signal
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest

from aoa.studies.cli import main
from aoa.trainers.prediction.overlay import OverlayBuilder
from tests.support.predictors import GEOREFERENCE, read_files
from tests.support.sample_files import generate_scene, save_image

resource = pytest.importorskip("resource")
MODEL = Path(__file__).parents[2] / "formats/format_1/killed_in_continued_training/best.safetensors"


@pytest.fixture
def arguments(tmp_path, command):
    """The arguments of a `predict` command that has succeeded once."""
    source = save_image(tmp_path / "a.tif", generate_scene(0, (300, 280))[0], **GEOREFERENCE)
    arguments = ["predict", MODEL, source, "--out", tmp_path / "out", "--probabilities"]
    assert command(*arguments)[0] == 0
    return arguments


def assert_write_failure(arguments, max_file_size, path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, limits[1]))
    try:
        with redirect_stderr(io.StringIO()) as stderr:  # the limit also applies to pytest's capture files
            status = main(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert f"aoa-tune: Cannot write {path}" in stderr.getvalue()


@pytest.mark.parametrize("options", [[], ["--probabilities"]])
def test_write_failure_at_any_offset_is_reported(arguments, tmp_path, options):
    arguments = [*map(str, arguments[:-1]), *options]
    assert main(arguments) == 0
    expected_files = read_files(tmp_path)
    map_size, overlay_size = (len(expected_files[tmp_path / "out" / name]) for name in ("a.tif", "a_overlay.png"))
    for size in [*np.linspace(0, map_size - 1, 7, dtype=int).tolist(), map_size - 200, overlay_size - 1]:
        assert_write_failure(arguments, size, tmp_path / "out/a.tif")
        assert read_files(tmp_path) == expected_files


def test_graph_write_failure_is_reported(tmp_path, command):
    source = save_image(tmp_path / "a.tif", generate_scene()[0], **GEOREFERENCE)
    arguments = list(map(str, ["predict", MODEL, source, "--out", tmp_path / "out", "--vector"]))
    assert command(*arguments)[1].split() == [str(tmp_path / "out" / name) for name in ("a.tif", "a.gpkg")]
    expected_files = read_files(tmp_path)
    graph_size = len(expected_files[tmp_path / "out/a.gpkg"])
    for size in [*range(graph_size - 200, 30_000, -12_000), graph_size - 1]:
        assert_write_failure(arguments, size, tmp_path / "out/a.gpkg")
        assert read_files(tmp_path) == expected_files
        assert not list(tmp_path.glob("out/.*"))


@pytest.mark.parametrize("method", ["add_roads", "write_png"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_no_partial_file(arguments, tmp_path, command, monkeypatch, method, number):
    expected_files, handler = read_files(tmp_path), signal.getsignal(number)
    monkeypatch.setattr(OverlayBuilder, method, lambda *_: os.kill(os.getpid(), number))
    try:
        status = command(*arguments[:-1], "--vector")[0]
    except SystemExit as error:
        status = error.code
    assert status == 128 + number
    assert read_files(tmp_path) == expected_files
    assert signal.getsignal(number) == handler


def test_overwrite_option_replaces_foreign_file(arguments, tmp_path, command):
    expected_files = read_files(tmp_path)
    (tmp_path / "out/a_overlay.png").write_text("notes")
    assert command(*arguments)[0] == 2
    assert command(*arguments, "--overwrite")[0] == 0
    assert read_files(tmp_path) == expected_files
