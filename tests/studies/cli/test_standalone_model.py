"""`predict` and `export` need only best.safetensors. The model here was written by release 0.1.0."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aoa.studies import TrainedRun

RUN = Path(__file__).parents[2] / "formats/format_1/killed_in_continued_training"


@pytest.fixture
def model_path(tmp_path):
    (tmp_path / "model").mkdir()
    return Path(shutil.copy(RUN / "best.safetensors", tmp_path / "model"))


@pytest.mark.parametrize("argument", ["model", "model/best.safetensors", "renamed.safetensors"])
def test_predict_needs_only_model_file(model_path, arrays, data, command, tmp_path, argument):
    shutil.copy(model_path, tmp_path / "renamed.safetensors")
    assert command("predict", tmp_path / argument, data / "images/scene 3.png", "--out", tmp_path / "maps")[0] == 0
    assert ((np.asarray(Image.open(tmp_path / "maps/scene 3.tif")) > 0) == arrays[1][3]).mean() > 0.99
    assert list(model_path.parent.iterdir()) == [model_path]


def test_export_writes_beside_model_file(model_path, command):
    onnx = pytest.importorskip("onnx")
    assert command("export", model_path)[0] == 0
    metadata = {entry.key: entry.value for entry in onnx.load(model_path.with_name("best.onnx")).metadata_props}
    assert metadata["bands"] == "1,2,3"
    assert float(metadata["threshold"]) == TrainedRun(model_path).metadata.threshold
    assert not metadata.keys() & {"ground_resolution", "band_meanings"}


def test_qasm_export_writes_one_file_per_circuit(command, tmp_path):
    model_path = shutil.copy(RUN.with_name("finished") / "best.safetensors", tmp_path)
    status, stdout, _ = command("export", model_path, "--format", "qasm")
    assert status == 0
    assert stdout.splitlines() == [str(tmp_path / f"circuits/layer-0-circuit-0{index}.qasm") for index in range(8)]
    assert Path(stdout.splitlines()[0]).read_text().startswith("OPENQASM 3.0;")


@pytest.mark.parametrize("subcommand", ["train", "evaluate"])
def test_other_commands_ask_for_run_directory(model_path, command, subcommand):
    status, _, stderr = command(subcommand, model_path)
    assert status == 2
    assert "Pass its run directory" in stderr


def test_truncated_model_is_named(model_path, data, command, tmp_path):
    model_path.write_bytes(model_path.read_bytes()[:-1])
    for arguments in (["export", model_path.parent], ["predict", model_path, data, "--out", tmp_path / "maps"]):
        status, _, stderr = command(*arguments)
        assert status == 2
        assert f"{model_path} is damaged: it is truncated" in stderr
