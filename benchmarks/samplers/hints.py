"""Priors and warm starts of known quality, from a study of a shifted copy of the task."""

from __future__ import annotations

import zlib
from functools import cache
from typing import Any

import numpy as np
import optuna

from aoa import ArchimedesSampler
from aoa.sampler.transform import SearchSpaceTransform

from .tasks import get_task

SOURCE_TRIAL_COUNT = 50
RELATED_SHIFT = 0.05


def create_hint_options(sampler: str, task_name: str) -> dict[str, Any]:
    """The keywords for `sampler`: "prior-good", "prior-wrong", "warm-good" or "warm-wrong"."""
    kind, quality = sampler.split("-")
    study = _run_source_study(task_name, is_related=quality == "good")
    return {"prior": study.best_params} if kind == "prior" else {"warm_start": [study]}


@cache
def _run_source_study(task_name: str, *, is_related: bool) -> optuna.Study:
    """A related copy is shifted by 5% of each numerical range. Otherwise every range is rotated by half."""
    task = get_task(task_name)
    transform = SearchSpaceTransform(task.space)
    signs = np.random.default_rng(zlib.crc32(task_name.encode())).choice([-1, 1], len(task.space))
    shift = RELATED_SHIFT * signs * ~transform.cube.is_categorical
    study = optuna.create_study(sampler=ArchimedesSampler(seed=1000), direction="maximize")
    for _ in range(SOURCE_TRIAL_COUNT):
        trial = study.ask(task.space)
        point = transform.encode_params([trial.params])[0]
        shifted = transform.decode_point(point + shift if is_related else (point + 0.5) % 1)
        study.tell(trial, 7 - 100 * task.loss(shifted))
    return study
