"""Networks that changed after release 0.1.0 keep its behavior in format-1 models and runs."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from aoa.studies import TrainedRun, load_study, run_study
from aoa.studies.config.options import resolve_options
from aoa.studies.config.run_config import create_metadata
from aoa.studies.fine_tuning.plan import FineTuningPlan
from aoa.studies.fine_tuning.source import read_source
from aoa.studies.fine_tuning.space import conform_options
from aoa.studies.job_setup import create_job_setup
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers import create_model, devices
from aoa.trainers.checkpoints.loading import build_network, load_predictor
from aoa.trainers.checkpoints.metadata import ModelMetadata, read_header, read_metadata
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint, serialize_model
from aoa.trainers.data import dataset_from_arrays

FORMAT_1 = Path(__file__).with_name("format_1")
# network: its settings, and the diagonal of what release 0.1.0 predicts for IMAGE with `create_weights`
PREDICTIONS = json.loads((FORMAT_1 / "revised_networks.json").read_text())
IMAGE = (np.arange(48 * 48 * 3).reshape(48, 48, 3) * 37 % 256).astype(np.uint8)
HEADER = {"format": 1, "bands": [1, 2, 3], "mean": [128] * 3, "std": [64] * 3, "crop": 48}


def create_weights(network):
    """Return a state dict that depends only on the keys and shapes, so that no large fixture is needed."""
    weights = {}
    for key, tensor in network.state_dict().items():
        values = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(tensor.shape)
        if tensor.ndim > 1:
            values = values * tensor[0].numel() ** -0.5
        else:
            values = 0.1 * values + key.endswith(("weight", "running_var"))
        weights[key] = torch.tensor(values, dtype=tensor.dtype)
    return weights


@pytest.fixture
def killed_run(tmp_path):
    """A `saunet` study of release 0.1.0 that received SIGKILL in its second trial."""
    return shutil.copytree(FORMAT_1 / "killed_saunet", tmp_path / "run")


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions_are_unchanged_also_after_saving_again(name, monkeypatch):
    monkeypatch.setattr(devices, "get_autocast_dtype", lambda device: None)
    settings, expected = PREDICTIONS[name]
    weights = create_weights(create_model(name, revision=1, **settings))
    model = serialize_checkpoint(weights, HEADER | {"network": name, "parameters": settings})
    for _ in range(2):
        predictor = load_predictor(model, torch.device("cpu"))
        np.testing.assert_allclose(predictor.probabilities(IMAGE).diagonal()[::6], expected, atol=1e-5)
        model = serialize_model(predictor.network, read_metadata(model))
    assert read_header(model)["format"] == 2


@pytest.mark.parametrize("header", [{"format": 2}, {"own_builder": "mine:build"}, {"network": "unet"}])
def test_other_models_get_no_revision(header):
    assert ModelMetadata.model_validate(HEADER | {"network": "coanet", "parameters": {}} | header).parameters == {}


def test_killed_study_resumes_with_its_revision(killed_run, arrays):
    first_trial = load_study(killed_run).trials[0]
    options = {"trials": 3, "samples": 160, "final_samples": 16, "crop": 16, "space": {"width": 1}}
    result = run_study("saunet", images=arrays[0], masks=arrays[1], out=killed_run, quiet=True, **options)
    assert result.study.trials[0].value == first_trial.value
    assert [trial.user_attrs.get("error") for trial in result.study.trials] == [None] * 3
    assert result.model_params["revision"] == TrainedRun(killed_run).run_config.space.fixed["revision"] == 1


def test_continued_training_keeps_the_revision(killed_run, arrays):
    TrainedRun(killed_run).train(16, dataset_from_arrays(*arrays))
    header = read_header(killed_run / "best.safetensors")
    assert (header["format"], header["final"], header["parameters"]["revision"]) == (2, True, 1)


def test_fine_tuning_starts_from_the_same_function(killed_run, arrays, tmp_path):
    source, directory = read_source(killed_run, print), RunDirectory(tmp_path / "tuned")
    options = conform_options(resolve_options({"samples": 8}), source, print)
    plan = FineTuningPlan.create(source, dataset_from_arrays(*arrays), options.source, directory)
    arguments = {"devices": ["cpu"], "config_path": None, "url": None, "uses_arrays": True, "warn": print}
    setup = create_job_setup(options, directory, plan.dataset, **arguments, fine_tuning=plan)
    space = setup.task.run_config.space
    network = build_network(create_metadata(setup.task.run_config, plan.dataset, {**space.fixed, **space.start}))
    network.load_state_dict(deserialize_checkpoint(setup.initial_state.weights)[0])
    images = torch.randn(1, 3, 16, 16)
    torch.testing.assert_close(network.eval()(images), TrainedRun(killed_run, device="cpu").predictor.network(images))
