"""Run directories that release 0.1.0 wrote. The `killed_*` ones received SIGKILL in the stage that they name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from aoa.studies import TrainedRun, load_study, run_study
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers import devices
from aoa.trainers.checkpoints.metadata import ModelMetadata, read_header, read_metadata
from aoa.trainers.data import dataset_from_arrays

FORMAT_1 = Path(__file__).with_name("format_1")
OPTIONS = {"trials": 4, "samples": 320, "final_samples": 2400, "crop": 16, "space": {"width": 4, "levels": 2}}


def copy_run(name, directory):
    return shutil.copytree(FORMAT_1 / name, directory / "run")


def get_finished_results(study):
    return {
        trial.number: (trial.state, trial.value, trial.params) for trial in study.trials if trial.state.is_finished()
    }


def test_finished_run_opens_and_predicts(tmp_path, command, monkeypatch):
    monkeypatch.setattr(devices, "get_autocast_dtype", lambda device: None)
    run = copy_run("finished", tmp_path)
    assert load_study(run).best_params == json.loads((run / "best.json").read_text())["params"]
    image = (np.arange(8 * 8 * 3).reshape(8, 8, 3) * 37 % 256).astype(np.uint8)
    probabilities = TrainedRun(run, device="cpu").predictor.probabilities(image)
    np.testing.assert_allclose(probabilities.diagonal(), json.loads((run / "expected.json").read_text()), atol=1e-4)
    assert command("report", run)[0] == 0


@pytest.mark.parametrize(("name", "digest"), [("finished", "0c021d40"), ("killed_in_trial", "b1db6baa")])
def test_study_digest_is_stable(name, digest):
    assert RunDirectory(FORMAT_1 / name).read_config().compute_digest() == digest


def test_every_stored_key_is_read():
    """Pydantic ignores an unknown key, so a renamed field would load as its default."""
    run = FORMAT_1 / "killed_in_continued_training"
    stored_header = read_header(run / "best.safetensors")
    loaded_header = ModelMetadata.model_validate(stored_header).model_dump(mode="json")
    assert {key: loaded_header[key] for key in stored_header} == stored_header
    stored_config = json.loads((run / "run.json").read_text())
    loaded_config = RunDirectory(run).read_config().model_dump(mode="json")
    assert {key: loaded_config[key] for key in stored_config} == stored_config


@pytest.mark.parametrize("stage", ["trial", "final_selection", "final_training"])
def test_killed_study_resumes_with_its_trials_and_weights(stage, arrays, tmp_path):
    run = copy_run(f"killed_in_{stage}", tmp_path)
    stored_study = load_study(run)
    stored_results, stored_params = get_finished_results(stored_study), [trial.params for trial in stored_study.trials]
    result = run_study("unet", images=arrays[0], masks=arrays[1], out=run, quiet=True, **OPTIONS)
    results = get_finished_results(result.study)
    assert len(results) == 4
    assert {number: results[number] for number in stored_results} == stored_results
    assert [trial.params for trial in result.study.trials][: len(stored_params)] == stored_params
    assert read_metadata(run / "best.safetensors").final
    assert result.validation["iou"] > 0.99


def test_killed_continued_training_resumes(arrays, tmp_path):
    run = copy_run("killed_in_continued_training", tmp_path)
    checkpoint = run / "checkpoints" / "train-3-920.state.safetensors"
    stored_step, steps = read_header(checkpoint)["step"], []
    trained = TrainedRun(run, progress=lambda task, done, total: steps.append(done))
    dataset = dataset_from_arrays(*arrays)
    assert trained.evaluate(dataset)["iou"] == pytest.approx(0.998, abs=0.005)
    steps.clear()
    trained.train(1600, dataset)
    assert steps[0] == (stored_step + 1) * trained.metadata.parameters["batch_size"]
    assert not checkpoint.exists()
