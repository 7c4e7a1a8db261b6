"""Seeded sequences and stored sampler state, compared with what release 0.1.0 wrote to `format_1/`.

For each variant, the release ran 12 trials of `compute_loss` into VARIANT.journal, pickled the sampler, and ran 8 more.
published.json lists the parameters of all 20. The tolerances allow for the rounding of another CPU.
The guided variant has changed since that release, so its expected values pin the current algorithm.
"""

import json
import math
import pickle
import shutil
from pathlib import Path

import optuna
import pytest
from numpy.testing import assert_allclose
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from aoa import ArchimedesSampler, Settings, minimize

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"


def compute_loss(trial):
    loss = (math.log10(trial.suggest_float("learning_rate", 1e-5, 1, log=True)) + 3) ** 2
    loss += abs(trial.suggest_int("depth", 1, 9) - 6.3)
    if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "sgd":
        loss -= trial.suggest_float("momentum", 0, 1)
    return loss


def create_sampler(variant):
    settings = Settings(c2=5.0) if variant == "published" else None
    return ArchimedesSampler(seed=11, n_trials=20, variant=variant, settings=settings)


def load_released_study(variant, directory, sampler=None):
    path = shutil.copy(FIXTURE_DIRECTORY / f"{variant}.journal", directory)
    return optuna.load_study(study_name="study", storage=JournalStorage(JournalFileBackend(path)), sampler=sampler)


def assert_released_sequence(study):
    expected = json.loads((FIXTURE_DIRECTORY / "published.json").read_text())
    for trial, params in zip(study.trials, expected, strict=True):
        floats = {name: pytest.approx(value, rel=1e-6) for name, value in params.items() if isinstance(value, float)}
        assert trial.params == params | floats


def continue_released_study(variant, directory, sampler=None):
    sampler = sampler or pickle.loads((FIXTURE_DIRECTORY / f"{variant}.pickle").read_bytes())
    study = load_released_study(variant, directory, sampler)
    study.optimize(compute_loss, 8)
    return study


def test_published_variant_repeats_released_sequence():
    study = optuna.create_study(sampler=create_sampler("published"))
    study.optimize(compute_loss, 20)
    assert_released_sequence(study)


def test_published_pickle_continues_released_sequence(tmp_path):
    assert_released_sequence(continue_released_study("published", tmp_path))


def test_guided_pickle_continues_released_study_like_new_sampler(tmp_path_factory):
    study = continue_released_study("guided", tmp_path_factory.mktemp("pickled"))
    expected = continue_released_study("guided", tmp_path_factory.mktemp("new"), create_sampler("guided"))
    assert [trial.params for trial in study.trials] == [trial.params for trial in expected.trials]
    expected_values = [0.492967, -0.0814521, -0.549822, -0.645028, -0.69875, -0.695476, -0.699655, -0.699168]
    assert_allclose([trial.value for trial in study.trials[12:]], expected_values, rtol=1e-4)


def test_guided_variant_repeats_pinned_sequence():
    study = optuna.create_study(sampler=create_sampler("guided"))
    study.optimize(compute_loss, 12)
    design_values = [0.932507, 1.62875, 3.98089, 0.454846, 7.43437]
    search_values = [0.739002, 0.290945, 1.12202, 1.2648, 0.844745, -0.0646121, 0.00994035]
    assert_allclose([trial.value for trial in study.trials], design_values + search_values, rtol=1e-4)


def test_published_variant_stores_released_attribute_format(tmp_path):
    study = optuna.create_study(sampler=create_sampler("published"))
    study.optimize(compute_loss, 12)
    stored = load_released_study("published", tmp_path).trials[-1].system_attrs["aoa:material"]
    expected_state = {name: pytest.approx(values, rel=1e-6) for name, values in stored["material"].items()}
    assert study.trials[-1].system_attrs == {"aoa:material": {"format": 1, "material": expected_state}}


@pytest.mark.parametrize(
    ("options", "expected_x"),
    [
        ({"max_evaluations": 200}, [1.546631761, 1.795864364, 1.44552165]),
        ({"max_evaluations": 200, "settings": Settings.paper()}, [1.405701274, 1.681971377, 1.674140255]),
        ({"max_evaluations": 15, "variant": "guided"}, [1.507945767, 1.486114818, 1.508238763]),
    ],
)
def test_seeded_minimize_repeats_pinned_result(options, expected_x):
    result = minimize(lambda x: ((x - 1.5) ** 2).sum(), [(-5, 5)] * 3, seed=11, **options)
    assert_allclose(result.x, expected_x, rtol=1e-6)
