"""A study whose run directory has damaged files runs to completion."""

import os
import shutil
from pathlib import Path

import pytest

from aoa.studies import TrainedRun, run_study
from aoa.trainers.data import dataset_from_arrays

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format_1"
OPTIONS = {"trials": 4, "samples": 320, "final_samples": 400, "crop": 16, "space": {"width": 4, "levels": 2}}


@pytest.mark.parametrize(
    ("stored_run", "pattern"),
    [("killed_in_trial", "checkpoints/2.state.safetensors"), ("killed_in_continued_training", "**/*.safetensors")],
)
def test_truncated_files_are_named_and_recomputed(stored_run, pattern, arrays, tmp_path, capfd, caplog):
    run = shutil.copytree(FORMAT_1 / stored_run, tmp_path / "run")
    paths = sorted(run.glob(pattern))
    for path in paths:
        os.truncate(path, path.stat().st_size - 100)
    result = run_study("unet", images=arrays[0], masks=arrays[1], out=run, quiet=True, **OPTIONS)
    assert f"{paths[0]} is damaged" in capfd.readouterr().err + caplog.text
    assert [trial.state.name in ("COMPLETE", "PRUNED") for trial in result.study.trials] == [True] * 4
    trained = TrainedRun(run)
    assert trained.metadata.final
    assert trained.evaluate(dataset_from_arrays(*arrays))["iou"] > 0.8
