"""The order and the duration of Optuna trials."""

from collections.abc import Iterable

from optuna.trial import FrozenTrial


def get_finished_trials(trials: Iterable[FrozenTrial]) -> list[FrozenTrial]:
    """Return the finished ones among `trials`, in the order of their completion."""
    finished_trials = (trial for trial in trials if trial.state.is_finished())
    return sorted(finished_trials, key=lambda trial: (trial.datetime_complete, trial.number))


def get_training_seconds(trial: FrozenTrial) -> float:
    """Return the duration of `trial` without any pause between a kill and a resume."""
    return trial.user_attrs.get("training_seconds") or (trial.duration.total_seconds() if trial.duration else 0.0)
