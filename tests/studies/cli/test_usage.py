"""`list`, `--help` and the tutorial."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pyogrio

from aoa.search_spaces import SPACES
from tests.support.vector_files import UTM, write_city


def test_list_shows_every_space(command):
    stdout = command("list")[1]
    assert all(f"\n{name}: " in f"\n{stdout}" for name in SPACES)
    assert "circuit_depth" in stdout


def test_help_imports_no_large_dependency():
    script = "import sys, aoa.studies.cli as cli; cli.main(['--help']); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "check-data" in loaded_modules
    assert not {"torch", "matplotlib", "optuna", "numpy"} & set(loaded_modules)


def test_tutorial_commands_succeed(data, command, tmp_path, monkeypatch):
    text = (Path(__file__).parents[3] / "docs" / "tutorial.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data, "roads")
    shutil.copytree(data / "images", "new-images")
    write_city(Path("city"))
    commands = [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("aoa-tune ")]
    assert len(commands) >= 5
    study_size = ["--trials", 2, "--samples", 16, "--final-samples", 16, "--crop", 32]
    size_arguments = {"--study": study_size, "train": ["--samples", 16]}
    for arguments in commands:
        status, _, stderr = command(*arguments, *size_arguments.get(arguments[0], []))
        assert status == 0, stderr
    assert Path("maps/scene 0.tif").exists()
    graph = pyogrio.read_info("graphs/tile_0.gpkg", layer="roads")
    assert (graph["crs"], graph["geometry_type"]) == (UTM, "LineString")
