"""`evaluate`, `predict`, `export` and `train`."""

import json
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from aoa.studies import TrainedRun
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.checkpoints.serialization import serialize_model
from tests.support.run_files import read_best_json


def test_evaluate_scores_test_split_of_original_and_moved_data(run, data, command, tmp_path):
    scores = json.loads(command("evaluate", run, "--json")[1])
    assert scores["split"] == "test"
    assert scores["iou"] > 0.6
    assert 0.5 < scores["apls"] <= 1
    assert scores["threshold"] == read_best_json(run)["model"]["threshold"]
    assert scores["iou"] == pytest.approx(read_best_json(run)["model"]["test"]["iou"], abs=1e-3)
    other = shutil.copytree(data, tmp_path / "copy")
    assert json.loads(command("evaluate", run, "--json", "--data", other)[1]) == scores
    for path in other.glob("*/scene 0.png"):
        path.unlink()
    assert json.loads(command("evaluate", run, "--json", "--data", other)[1])["scene_count"] == scores["scene_count"]
    for path in other.glob("images/*"):
        bands = np.array(Image.open(path)).transpose(2, 0, 1) / 255
        path.unlink()
        with rasterio.open(path.with_suffix(".tif"), "w", "GTiff", 64, 64, 3, dtype="float32") as file:
            file.write(bands)
    assert "scale of the training images" in command("evaluate", run, "--data", other)[2]


def test_prediction_matches_exported_model(run, arrays, data, command, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert command("predict", run, data / "images" / "scene 3.png", "--out", tmp_path / "maps")[0] == 0
    road = np.array(Image.open(tmp_path / "maps" / "scene 3.tif")) > 0
    assert (road == arrays[1][3]).mean() > 0.95
    assert command("export", run)[0] == 0
    session = onnxruntime.InferenceSession(run / "best.onnx")
    (exported,) = session.run(None, {"pixels": arrays[0][3:4].transpose(0, 3, 1, 2).astype(np.float32)})
    assert ((exported[0, 0] >= float(session.get_modelmeta().custom_metadata_map["threshold"])) == road).mean() > 0.99


def test_train_continues_and_keeps_better_model(run, command):
    metadata, model = TrainedRun(run).metadata, run / "best.safetensors"
    model.write_bytes(
        serialize_model(build_network(metadata), metadata.model_copy(update={"validation": {"iou": 0.1}}))
    )
    assert command("train", run, "--samples", 600)[0] == 0
    after = read_best_json(run)["model"]
    assert after["samples"] > metadata.samples + 550
    assert after["validation"]["iou"] > 0.6
    perfect_metadata = metadata.model_copy(update={"validation": dict.fromkeys(metadata.validation, 1.0)})
    model.write_bytes(weights := serialize_model(build_network(metadata), perfect_metadata))
    assert "model is kept" in command("train", run, "--samples", 8)[1]
    assert model.read_bytes() == weights
