"""Real studies under kills, signals, failing networks and clusters."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas
import pytest
import torch

from aoa.studies import TrainedRun, load_study, run_study
from aoa.studies.errors import StudyError
from aoa.studies.search.trial_queries import get_outcome
from aoa.trainers.checkpoints.metadata import read_header
from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.errors import InputError

SMALL_OPTIONS = {"samples": 64, "crop": 32, "device": "cpu", "quiet": True}
CUSTOM_MODEL_SOURCE = """
import torch

class Net(torch.nn.Conv2d):
    def forward(self, images):
        if self.training and self.failure == "=crash":
            raise ZeroDivisionError("<script>")
        if self.training and self.failure == "memory" and len(images) > 2:
            raise torch.OutOfMemoryError
        return super().forward(images) * (float("nan") if self.failure == "nan" else 1)

def build(in_channels, failure):
    net = Net(in_channels, 1, 3, padding=1)
    net.failure = failure
    return net
"""
CUSTOM_MODEL_CONFIG = """
model = "custom_roads:build"
prune = false
sampler = "random"
[space]
batch_size = 8
failure = ["memory", "nan", "=crash"]
"""


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_short_soak_run_matches_uninterrupted_study(tmp_path):
    from tests.support.soak import run_soak_test

    assert "equal an uninterrupted study's" in run_soak_test(tmp_path, kills=4, trials=14, seed=1)


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_signal_stops_study_and_trial_resumes_from_checkpoint(data, tmp_path):
    arguments = (
        f"-m aoa.studies --study dcnn --trials 2 --samples 1000000 --crop 16 --checkpoint-seconds 0.1 --out {tmp_path}"
    )
    state_path, steps = tmp_path / "checkpoints" / "0.state.safetensors", [0]
    for signal_number, additional_steps in ((signal.SIGINT, 60), (signal.SIGTERM, 1)):
        process = subprocess.Popen(
            [sys.executable, *arguments.split(), "--data", data],
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        while (step := read_header(state_path)["step"] if state_path.exists() else 0) < steps[-1] + additional_steps:
            assert step >= steps[-1]
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal_number)
        stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode, stderr.strip()) == (128 + signal_number, "")
        assert "same command resumes" in stdout
        steps.append(read_header(state_path)["step"])
    assert "resuming 0 of 2" in stdout
    assert len(load_study(tmp_path).trials) == 1
    assert (tmp_path / "convergence.png").exists()
    assert not (tmp_path / "best.json").exists()


def test_custom_model_failure_affects_only_its_trial(data, tmp_path, command):
    (tmp_path / "custom_roads.py").write_text(CUSTOM_MODEL_SOURCE)
    (tmp_path / "study.toml").write_text(CUSTOM_MODEL_CONFIG)
    result = run_study(
        config=tmp_path / "study.toml", data=data, out=tmp_path / "run", trials=10, workers=2, **SMALL_OPTIONS
    )
    trials_by_failure = {trial.params["failure"]: trial for trial in result.study.trials}
    assert {name: get_outcome(trial) for name, trial in trials_by_failure.items()} == {
        "memory": "complete",
        "nan": "diverged",
        "=crash": "failed",
    }
    assert trials_by_failure["memory"].user_attrs["micro_batch"] == 2
    assert trials_by_failure["nan"].value == 0
    assert len(result.study.trials) == 10
    assert result.best_params["failure"] == "memory"
    assert "'=crash" in set(pandas.read_csv(result.folder / "trials.csv").params_failure)
    html = (result.folder / "report.html").read_text()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "--model" in command("evaluate", result.folder)[2]
    assert command("evaluate", result.folder, "--model", "custom_roads:build")[0] == 0


def test_study_with_only_diverged_trials_writes_no_best_model(arrays, tmp_path):
    def create_network(in_channels):
        network = torch.nn.Conv2d(in_channels, 1, 1)
        torch.nn.init.constant_(network.weight, float("nan"))
        return network

    with pytest.raises(StudyError, match="Diverged"):
        run_study(model=create_network, images=arrays[0], masks=arrays[1], out=tmp_path, trials=2, **SMALL_OPTIONS)
    assert not list(tmp_path.glob("best.*"))


def test_model_factory_is_tuned_on_arrays_with_quantum_stem(arrays, tmp_path):
    def create_network(in_channels):
        return torch.nn.Conv2d(in_channels, 1, 3, padding=1)

    options = {"model": create_network, "images": arrays[0], "masks": list(arrays[1]), "quantum": True, "out": tmp_path}
    result = run_study(**options, timeout=600, trials=2, final_samples=64, **SMALL_OPTIONS)
    assert "circuit_depth" in result.best_params
    trained = TrainedRun(tmp_path, model=create_network)
    assert trained.evaluate(dataset_from_arrays(*arrays))["split"] == "test"
    with pytest.raises(InputError, match="arrays"):
        trained.evaluate()


def test_cluster_run_stores_model_and_omits_password(data, postgres, dask_cluster, command, tmp_path):
    url = postgres.set(password=postgres.password or "unused-secret")
    arguments = ["--study", "dcnn", "--data", data, "--trials", 4, "--samples", 64, "--crop", 16, "--out", tmp_path]
    cluster_arguments = [
        "--scheduler",
        dask_cluster.scheduler_address,
        "--storage",
        url.render_as_string(hide_password=False),
    ]
    status, stdout, stderr = command(*arguments, *cluster_arguments)
    assert status == 0, stderr
    assert len(load_study(tmp_path).trials) == 4
    assert json.loads((tmp_path / "best.json").read_text())["model"]["final"]
    assert command("evaluate", tmp_path)[0] == 0
    cluster_arguments[-1] = url.set(database="absent").render_as_string(hide_password=False)
    status, *failure_output = command(*arguments, *cluster_arguments)
    assert status == 1
    assert "absent" in failure_output[1]
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.rglob("*.*"))
    assert url.password not in "".join([stdout, stderr, *failure_output])
    assert url.password.encode() not in stored_bytes
