"""The top-level command: result files and resuming."""

import shutil
import sys

import pandas
import pytest
from PIL import Image

from aoa.search_spaces import get_study_space
from aoa.studies import TrainedRun, load_study
from aoa.trainers.scores.validation import validate_predictor
from tests.support.run_files import SMALL_ARGUMENTS, read_best_json, read_trial_results


def test_study_writes_result_files(run):
    study, table = load_study(run), pandas.read_csv(run / "trials.csv")
    assert list(table.columns) == list(study.trials_dataframe().columns)
    assert len(table) == 8
    assert set(table.state) == {"COMPLETE", "PRUNED"}
    for trial, values in zip(study.trials, get_study_space("qdcnn", compact=True).initial_trials, strict=False):
        assert trial.params.items() <= values.items()
    assert (read_best_json(run)["value"], read_best_json(run)["params"]) == (study.best_value, study.best_params)
    metadata = TrainedRun(run).metadata
    assert metadata.samples > 160
    assert metadata.validation["iou"] > 0.6
    # The stored metrics are those of the stored weights on the whole validation split.
    trained = TrainedRun(run)
    assert metadata.final
    assert validate_predictor(trained.predictor, trained.load_dataset().val).scores == pytest.approx(
        metadata.validation
    )
    assert (run / "checkpoints" / f"{metadata.trial}.final-model.safetensors").exists()
    assert read_best_json(run)["model"]["learning_curve"][-1]["sample_count"] >= metadata.samples
    assert study.trials[read_best_json(run)["model"]["trial"]].params == read_best_json(run)["model"]["parameters"]
    assert Image.open(run / "convergence.png").width > 500


def test_moved_run_resumes_on_moved_data_without_regression(run, data, command, tmp_path):
    before, previous_results = read_best_json(run), read_trial_results(run)
    moved_data = shutil.copytree(data, tmp_path / "elsewhere")
    status, stdout, _ = command(
        "--study", "qdcnn", "--data", moved_data, "--out", run, "--trials", 10, "--final-samples", 160
    )
    assert status == 0
    assert "resuming 8 of 10" in stdout
    assert read_trial_results(run)[:8] == previous_results
    assert len(read_trial_results(run)) == 10
    assert read_best_json(run)["model"]["validation"]["iou"] >= before["model"]["validation"]["iou"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--samples", "80"], "samples was 160 and is now 80"),
        (["--study", "dcnn"], "study was qdcnn"),
        (["--seed", "4"], "seed was 0"),
        (["--bands", "1,2"], "data differs"),
        (["--storage", "sqlite:///other.db"], "storage was the run directory"),
    ],
)
def test_incompatible_resume_is_rejected_with_difference(run, data, command, change, message):
    before = {path: path.read_bytes() for path in run.glob("*.*")}
    status, _, stderr = command(*SMALL_ARGUMENTS, "--data", data, "--out", run, *change)
    assert status == 2
    assert message in stderr
    assert before == {path: path.read_bytes() for path in run.glob("*.*")}


def test_auto_study_with_adaptation_delivers_one_model_and_its_schedule(data, command, tmp_path):
    config = tmp_path / "study.toml"
    config.write_text('[space]\nnetwork = ["dcnn", "unet"]\nwidth = 4\nbatch_size = 8\nunet.levels = 2')
    arguments = [
        "--study",
        "auto",
        "--quantum",
        "--adapt",
        "--config",
        config,
        "--data",
        data,
        "--out",
        tmp_path / "run",
    ]
    status, stdout, stderr = command(*arguments, "--trials", 3, "--samples", 32, "--final-samples", 400, "--crop", 16)
    assert status == 0, stderr
    assert [trial.params["network"] for trial in load_study(tmp_path / "run").trials] == ["dcnn", "dcnn", "unet"]
    model = read_best_json(tmp_path / "run")["model"]
    assert f"Final model ({model['network']}, trial {model['trial']}," in stdout
    assert model["parameters"]["quantum"]
    assert ("Hyperparameter schedule" in (tmp_path / "run" / "report.html").read_text()) == bool(model["schedule"])
    assert TrainedRun(tmp_path / "run").evaluate()["iou"] == pytest.approx(model["test"]["iou"], abs=0.01)


def test_custom_model_loads_from_file_path(command, data, tmp_path, monkeypatch):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "by_path.py").write_text("from torch import nn\nbuild = lambda bands: nn.Conv2d(bands, 1, 1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    model = ["--model", "nets/by_path.py:build"]
    assert command(*SMALL_ARGUMENTS[2:], *model, "--data", data, "--trials", "1", "--out", "run")[0] == 0
    status, stdout, _ = command("evaluate", "run", *model)
    assert status == 0
    assert "Road IoU" in stdout
