"""The training segments of a study. They are system attributes of the study, because a finished trial is immutable."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import optuna
from optuna.trial import FrozenTrial
from pydantic import BaseModel, ConfigDict

from aoa.studies.search.trial_queries import get_starting_trial_number

_KEY_PREFIX = "aoa-tune:segment:"

GroupCounts = tuple[tuple[int, int], ...]  # the intersection and union of each group of tiles or scenes


class Measurement(BaseModel):
    """A score on the validation subset, with the trial's cumulative training up to it."""

    model_config = ConfigDict(frozen=True)

    cost: float
    sample_count: int
    seconds: float
    score: float
    tile_counts: GroupCounts = ()
    standard_error: float = 0.0  # of the difference to the other trials' measurement that was nearest in cost


class Segment(BaseModel):
    """An uninterrupted assignment of training to one trial. Segment 0 is the Optuna trial itself."""

    model_config = ConfigDict(frozen=True)

    trial: int
    index: int
    end_cost: float | None  # None for a final training, which takes the remaining budget
    start_cost: float = 0.0
    start_sample_count: int = 0
    finished_trial_count: int = 0  # at its creation, which tells the segments of an extended study apart
    requested_sample_count: int | None = None  # `final_samples` at the completion of a final training
    state: Literal["running", "complete", "failed", "stopped"] = "running"
    measurements: tuple[Measurement, ...] = ()
    error: str | None = None
    owner: dict[str, Any] = {}

    @property
    def is_final(self) -> bool:
        return self.end_cost is None

    def replace(self, **changes: Any) -> "Segment":
        """Return a copy with the fields in `changes` replaced."""
        return self.model_copy(update=changes)


def estimate_paired_standard_error(first: GroupCounts, second: GroupCounts) -> float:
    """Return the jackknife standard error of the IoU of `first` minus that of `second`, or 0 if it is unknown."""
    if len(first) < 2 or len(first) != len(second):
        return 0.0
    counts = np.array([first, second], dtype=float)
    leave_one_out = counts.sum(axis=1, keepdims=True) - counts
    first_ious, second_ious = leave_one_out[..., 0] / leave_one_out[..., 1].clip(min=1)
    return float(math.sqrt(len(first) - 1) * np.std(first_ious - second_ious))


class SearchHistory:
    """A study's trials and segments, as of the last call of `refresh`."""

    def __init__(self, study: optuna.Study) -> None:
        self._study, self._storage = study, study._storage
        self._study_id = self._storage.get_study_id_from_name(study.study_name)
        self._segments: dict[str, Segment] = {}
        self._by_trial: dict[int, dict[int, Segment]] = defaultdict(dict)
        self.trials: list[FrozenTrial] = []
        self.refresh()

    def refresh(self) -> "SearchHistory":
        """Read what other workers have written, and return this history."""
        self.trials = self._study.get_trials(deepcopy=False)
        for key, stored in list(self._storage.get_study_system_attrs(self._study_id).items()):
            known = self._segments.get(key)
            if key.startswith(_KEY_PREFIX) and (known is None or known.state == "running"):
                self._add_segment(key, Segment.model_validate(stored))
        return self

    def write_segment(self, segment: Segment) -> None:
        """Store `segment`, replacing its previous version. The caller holds the lock of its trial or of the study."""
        key = f"{_KEY_PREFIX}{segment.trial}:{segment.index}"
        self._storage.set_study_system_attr(self._study_id, key, segment.model_dump(mode="json"))
        self._add_segment(key, segment)

    def _add_segment(self, key: str, segment: Segment) -> None:
        self._segments[key] = self._by_trial[segment.trial][segment.index] = segment

    @property
    def starting_trial(self) -> int:
        """The number of the trial with the starting configuration."""
        return get_starting_trial_number(self.trials)

    def get_segments(self, trial: int | None = None) -> list[Segment]:
        """Return the segments of `trial` in order, or those of all trials."""
        segments = self._segments if trial is None else self._by_trial.get(trial, {})
        return sorted(segments.values(), key=lambda segment: (segment.trial, segment.index))

    def get_complete_finals(self) -> list[Segment]:
        """Return the final trainings that have delivered a model. Each extension of the study adds one."""
        return [segment for segment in self.get_segments() if segment.is_final and segment.state == "complete"]

    def get_measurements(self, trial: int) -> list[Measurement]:
        """Return the learning curve of `trial`, by increasing cost."""
        measurements = (measurement for segment in self.get_segments(trial) for measurement in segment.measurements)
        return sorted(measurements, key=lambda measurement: measurement.cost)

    def add_measurement(self, segment: Segment, measurement: Measurement) -> Segment:
        """Return `segment` with `measurement`, replacing those that a kill has undone. Nothing is stored."""
        earlier = [previous for previous in segment.measurements if previous.cost < measurement.cost]
        standard_error = self._estimate_standard_error(segment.trial, measurement)
        return segment.replace(
            measurements=(*earlier, measurement.model_copy(update={"standard_error": standard_error}))
        )

    def _estimate_standard_error(self, trial: int, measurement: Measurement) -> float:
        others: Sequence[Measurement] = [
            other for segment in self._segments.values() if segment.trial != trial for other in segment.measurements
        ]
        reference = min(others, key=lambda other: (abs(other.cost - measurement.cost), -other.score), default=None)
        return estimate_paired_standard_error(measurement.tile_counts, reference.tile_counts) if reference else 0.0
