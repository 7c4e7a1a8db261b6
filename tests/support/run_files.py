"""Helpers for tests that read or modify a run directory."""

import json
import shutil
from pathlib import Path

from aoa.studies import load_study

SMALL_ARGUMENTS = ["--study", "qdcnn", "--samples", "160", "--crop", "16", "--device", "cpu"]


def read_best_json(run):
    return json.loads((run / "best.json").read_text())


def read_trial_results(run):
    return [(trial.state, trial.value, trial.params) for trial in load_study(run).trials]


def copy_run_with_config(run, name, **changes):
    copy = Path(shutil.copytree(run, run.with_name(name)))
    (copy / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | changes))
    return copy
