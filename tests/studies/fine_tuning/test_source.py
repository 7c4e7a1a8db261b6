"""Reading a source, its copy in the run directory, and the scenes that it has seen."""

import shutil
from functools import partial

import numpy as np
import pytest

from aoa.studies.config.options import resolve_options
from aoa.studies.fine_tuning.plan import FineTuningPlan
from aoa.studies.fine_tuning.source import open_source, read_source
from aoa.studies.fine_tuning.space import conform_options
from aoa.studies.job_setup import create_job_setup
from aoa.studies.run_data import load_run_dataset, write_split
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.errors import InputError


def start_run(source_path, output_directory, arrays, warn=print):
    """Write the files that precede a study's first trial, and return its configuration and data set."""
    directory = RunDirectory(output_directory)
    source = open_source(source_path and str(source_path), directory, warn)
    options = conform_options(resolve_options({"samples": 64}), source, warn)
    dataset = load_run_dataset(directory, partial(dataset_from_arrays, *arrays))
    plan = FineTuningPlan.create(source, dataset, options.source, directory)
    arguments = {"devices": ["cpu"], "config_path": None, "url": None, "uses_arrays": True, "warn": warn}
    run_config = create_job_setup(options, directory, plan.dataset, **arguments, fine_tuning=plan).task.run_config
    plan.source.write_copy(directory)
    write_split(directory, plan.dataset)
    directory.write_config(run_config)
    return run_config, plan.dataset


def create_scenes(arrays, seed):
    return np.random.default_rng(seed).integers(0, 255, arrays[0].shape, np.uint8), arrays[1]


def get_index(name):
    return int(name.removeprefix("images[").removesuffix("]"))


@pytest.fixture
def parent_run(source_run, arrays, tmp_path):
    """A format-2 run with a model. It was fine-tuned from `source_run` on its own data."""
    start_run(source_run, tmp_path / "parent", arrays)
    shutil.copy(source_run / "best.safetensors", tmp_path / "parent")
    return tmp_path / "parent"


def test_source_is_identified_by_content(source_run, arrays, tmp_path):
    first, _ = start_run(source_run, tmp_path / "first", arrays)
    moved = source_run.rename(tmp_path / "moved")
    for index, path in enumerate((moved, tmp_path / "first/init-from")):
        assert start_run(path, tmp_path / str(index), arrays)[0].compute_digest() == first.compute_digest()
    assert start_run(moved, tmp_path / "first", arrays)[0].init_from.path == str(moved)
    with pytest.raises(InputError, match="another model or other trials"):
        start_run(moved / "checkpoints/1.model.safetensors", tmp_path / "first", arrays)


def test_run_resumes_from_its_copy_after_the_source_has_changed(source_run, arrays, tmp_path):
    run, messages = tmp_path / "run", []
    expected, _ = start_run(source_run, run, arrays)
    (run / "init-from/training-scenes.npz").write_bytes(b"damaged")
    assert start_run(source_run, run, arrays, messages.append)[0] == expected
    assert not messages
    shutil.copy(source_run / "checkpoints/1.model.safetensors", source_run / "best.safetensors")
    for path in (source_run, None):
        assert start_run(path, run, arrays, messages.append)[0] == expected
    assert "has moved or changed" in messages[0]
    (run / "init-from/best.safetensors").unlink()
    with pytest.raises(InputError, match=r"copy of the source .* is damaged or missing"):
        start_run(source_run, run, arrays)


def test_model_file_alone_has_no_trials_and_warns_of_unknown_scenes(source_run, arrays, tmp_path):
    path = shutil.copy(source_run / "best.safetensors", tmp_path)
    origin = start_run(path, tmp_path / "run", arrays)[0].init_from
    assert "Trials: none are reused, because only a model was read." in origin.notes
    assert "no complete record of the scenes" in origin.warnings[0]
    assert len(read_source(source_run, print).record.trials) > 1


def test_invalid_source_is_rejected_before_anything_is_written(source_run, arrays, tmp_path):
    (tmp_path / "text.safetensors").write_text("not a model")
    for name, message in (("missing", "does not exist"), ("text.safetensors", "damaged"), (".", "not a run directory")):
        with pytest.raises(InputError, match=message):
            start_run(tmp_path / name, tmp_path / "run", arrays)
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="both name"):
        start_run(source_run, source_run, arrays)
    with pytest.raises(InputError, match="a run without --init-from"):
        start_run(source_run / "checkpoints/1.model.safetensors", source_run, arrays)


def test_same_data_keeps_its_split(parent_run, arrays, tmp_path):
    run_config, _ = start_run(parent_run, tmp_path / "run", arrays)
    assert run_config.fingerprint == dataset_from_arrays(*arrays).fingerprint
    assert not run_config.init_from.warnings


def test_scenes_of_any_ancestor_are_dropped_from_held_out_splits(parent_run, source_run, arrays, tmp_path):
    start_run(parent_run, tmp_path / "child", create_scenes(arrays, 1))
    shutil.copy(source_run / "best.safetensors", tmp_path / "child")
    original = dataset_from_arrays(*arrays)
    images, masks = map(np.concatenate, zip(create_scenes(arrays, 2), create_scenes(arrays, 3), strict=True))
    clean = dataset_from_arrays(images, masks)
    first_val, second_val = map(get_index, clean.val.names)
    images[first_val] = original.train[0][0]
    images[second_val] = original.val[0][0]  # it trained nothing, so it may validate again
    images[get_index(clean.test.names[0])] = np.roll(original.train[1][0], 3, axis=1)
    run_config, dataset = start_run(tmp_path / "child", tmp_path / "run", (images, masks))
    assert (dataset.train.names, dataset.val.names) == (clean.train.names, clean.val.names[1:])
    assert dataset.test.names == clean.test.names[1:]
    assert run_config.init_from.excluded_scene_names == (clean.val.names[0], clean.test.names[0])
    assert start_run(None, tmp_path / "run", (images, masks))[0] == run_config

    images[second_val] = original.train[2][0]
    with pytest.raises(InputError, match="Every validation scene with roads trained the model"):
        start_run(tmp_path / "child", tmp_path / "other", (images, masks))
