"""Resuming, storages, and several workers on one study."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import create_trial
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_info, threadpool_limits

from aoa import ArchimedesSampler
from aoa.guided import gaussian_process, hyperparameters

both_variants = pytest.mark.parametrize("variant", ["guided", "published"])
PLANE = dict.fromkeys("xy", FloatDistribution(0, 1))
GRID = {"x": IntDistribution(0, 5), "y": IntDistribution(0, 5), "z": CategoricalDistribution([False, True])}


def compute_loss(trial):
    value = (
        np.log10(trial.suggest_float("rate", 1e-4, 10, log=True)) ** 2 + trial.suggest_int("batch", 2, 64, log=True) / 9
    )
    if trial.suggest_categorical("decay", [False, True]):
        value -= trial.suggest_float("strength", 0, 1)
    if trial.number % 7 == 3:
        return float("nan")
    trial.report(value + 1, 1)
    if trial.number % 5 == 4:
        raise optuna.TrialPruned
    return value


def open_study(storage, variant, name="study", seed=3):
    if str(storage).endswith(".log"):
        storage = JournalStorage(JournalFileBackend(str(storage)))
    sampler = ArchimedesSampler(seed=seed, n_trials=40, variant=variant)
    return optuna.create_study(study_name=name, storage=storage, sampler=sampler, load_if_exists=True)


def get_params(study):
    return [trial.params for trial in study.trials]


def run_uninterrupted(variant, trial_count):
    study = open_study(None, variant)
    study.optimize(compute_loss, trial_count)
    return get_params(study)


def start_worker(directory, trial_count):
    return subprocess.Popen([sys.executable, __file__, str(directory), str(trial_count)])


def test_study_resumed_in_new_process_repeats_sequence(tmp_path):
    for variant in ("guided", "published"):
        open_study(tmp_path / f"{variant}.log", variant).optimize(compute_loss, 20)
    assert start_worker(tmp_path, 20).wait() == 0
    for variant in ("guided", "published"):
        assert get_params(open_study(tmp_path / f"{variant}.log", variant)) == run_uninterrupted(variant, 40)


def test_four_processes_with_one_seed_sample_distinct_points(tmp_path):
    studies = [open_study(tmp_path / f"{variant}.log", variant) for variant in ("guided", "published")]
    assert [worker.wait() for worker in [start_worker(tmp_path, 6) for _ in range(4)]] == [0] * 4
    for study in studies:
        assert len({tuple(params.items()) for params in get_params(study)}) == 24


@both_variants
def test_sql_storage_with_new_sampler_per_trial_repeats_sequence(tmp_path, variant):
    storage = optuna.storages.get_storage(f"sqlite:///{tmp_path}/study.db")
    for _ in range(14):
        study = open_study(storage, variant)
        study.optimize(compute_loss, 1)
    assert get_params(study) == run_uninterrupted(variant, 14)


def test_resumed_long_study_repeats_sequence():
    expected, storage = run_uninterrupted("guided", 125), optuna.storages.InMemoryStorage()
    for trial_count in (109, 9, 7):
        study = open_study(storage, "guided")
        study.optimize(compute_loss, trial_count)
    assert get_params(study) == expected


@both_variants
def test_trial_killed_between_parameters_repeats_remaining_parameters(variant):
    storage = optuna.storages.InMemoryStorage()
    for number in range(20):
        killed = open_study(storage, variant).ask()
        killed.suggest_float("rate", 1e-4, 10, log=True)
        if number % 2:
            killed.suggest_int("batch", 2, 64, log=True)
        study = open_study(storage, variant)
        try:
            study.tell(number, compute_loss(optuna.Trial(study, killed._trial_id)))
        except optuna.TrialPruned:
            study.tell(number, state=optuna.trial.TrialState.PRUNED)
    assert get_params(study) == run_uninterrupted(variant, 20)


@both_variants
def test_study_pickled_midway_repeats_sequence(variant):
    study = open_study(None, variant)
    study.optimize(compute_loss, 12)
    study = pickle.loads(pickle.dumps(study))
    study.optimize(compute_loss, 6)
    assert get_params(study) == run_uninterrupted(variant, 18)


def test_unseeded_sampler_exposes_reproducible_seed():
    first, other = open_study(None, "guided", seed=None), open_study(None, "guided", seed=None)
    repeated = open_study(None, "guided", seed=first.sampler.seed)
    assert first.ask(PLANE).params == repeated.ask(PLANE).params != other.ask(PLANE).params


@both_variants
@pytest.mark.parametrize("shared_storage", [True, False])
def test_studies_sharing_one_sampler_are_independent(variant, shared_storage):
    storage = optuna.storages.InMemoryStorage()
    study = open_study(storage, variant)
    other = open_study(storage, variant, "other") if shared_storage else open_study(None, variant)
    other.sampler = study.sampler
    for _ in range(14):
        study.optimize(compute_loss, 1)
        other.optimize(lambda trial: -compute_loss(trial), 1)
    assert get_params(study) == run_uninterrupted(variant, 14)


@pytest.mark.parametrize(("variant", "keys"), [("guided", set()), ("published", {"aoa:material"})])
def test_state_is_stored_only_in_trial_attributes(variant, keys):
    study = open_study(None, variant)
    study.optimize(compute_loss, 12)
    assert set(study.trials[-1].system_attrs) == keys
    assert study._storage.get_study_system_attrs(study._study_id) == {}


def test_newer_state_format_is_rejected():
    study = open_study(None, "published")
    newer_state = {"aoa:material": {"format": 2}}
    study.add_trials(
        [create_trial(params={"x": 0, "y": 0}, distributions=PLANE, value=0, system_attrs=newer_state)] * 8
    )
    with pytest.raises(ValueError, match="format 2"):
        study.ask(PLANE)


def compute_distance(params):
    return (params["x"] - 0.6) ** 2 + (params["y"] - 0.3) ** 2


@both_variants
def test_threads_sample_distinct_grid_points(variant):
    study = open_study(None, variant)
    study.tell(study.ask(GRID), 9)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: study.tell(trial := study.ask(GRID), compute_distance(trial.params)), range(40)))
    assert len({tuple(params.values()) for params in get_params(study)}) == 41


@both_variants
def test_first_batch_has_distinct_grid_points(variant):
    study = open_study(None, variant)
    assert len({tuple(study.ask(GRID).params.values()) for _ in range(40)}) == 40


@both_variants
def test_batches_are_diverse_and_late_results_are_used(variant):
    study = open_study(None, variant)
    for _ in range(2):
        batch = [study.ask(PLANE) for _ in range(8)]
        assert pdist([list(trial.params.values()) for trial in batch]).min() > 0.005
        for trial in batch[:0:-1]:
            study.tell(trial, compute_distance(trial.params))
    for _ in range(10):
        study.tell(trial := study.ask(PLANE), compute_distance(trial.params))
    study.tell(0, -5)
    next_params = [study.ask(PLANE).params for _ in range(6)]
    assert (
        min(np.hypot(*(params[name] - study.trials[0].params[name] for name in "xy")) for params in next_params) < 0.1
    )


def test_concurrent_workers_sample_distinct_points():
    """Each copy of the study is one worker's view, in which the others have yet to store their parameters."""
    study = open_study(None, "guided")
    for _ in range(12):
        study.tell(trial := study.ask(GRID), compute_distance(trial.params))
    sampled_points = set()
    for concurrent_count in range(3):
        view = pickle.loads(pickle.dumps(study))
        for _ in range(concurrent_count):
            view.ask()
        sampled_points.add(tuple(view.ask(GRID).params.values()))
    assert len(sampled_points) == 3


def test_large_study_is_read_incrementally_and_subsampled(monkeypatch):
    study, rng = open_study(None, "guided"), np.random.default_rng(0)
    for x, y in rng.random((10_000, 2)).tolist():
        study.add_trial(
            create_trial(params={"x": x, "y": y}, distributions=PLANE, value=compute_distance({"x": x, "y": y}))
        )
    study.tell(study.ask(PLANE), 1)
    sizes, read_numbers, invert_cholesky = [], [], gaussian_process.invert_cholesky
    monkeypatch.setattr(
        gaussian_process,
        "invert_cholesky",
        lambda matrix, noise: sizes.append(len(matrix)) or invert_cholesky(matrix, noise),
    )
    monkeypatch.setattr(
        optuna.trial.FrozenTrial, "constraints", property(lambda trial: read_numbers.append(trial.number) or {})
    )
    study.tell(study.ask(PLANE), 1)
    assert read_numbers == [10_000]
    assert 0 < max(sizes) < 130


def test_blas_is_limited_to_one_thread_and_restored(monkeypatch):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    thread_counts, fit_hyperparameters = [], hyperparameters.fit_hyperparameters
    monkeypatch.setattr(
        hyperparameters,
        "fit_hyperparameters",
        lambda *data: thread_counts.append(min(get_thread_counts())) or fit_hyperparameters(*data),
    )
    with threadpool_limits(2, "blas"):
        before = get_thread_counts()
        run_uninterrupted("guided", 10)
        assert get_thread_counts() == before
    assert set(thread_counts) == {1}


if __name__ == "__main__":
    for name in ("guided", "published"):
        open_study(f"{sys.argv[1]}/{name}.log", name).optimize(compute_loss, int(sys.argv[2]))
