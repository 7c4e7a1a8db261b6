"""Queries on Optuna trials."""

from collections.abc import Iterable

from optuna.trial import FrozenTrial, TrialState

RECOMMENDED_ATTRIBUTE = "advised"  # the stored user attribute of the trial with the space's recommended values


def is_trained(trial: FrozenTrial) -> bool:
    """Return whether `trial` has a model. A diverged one is complete too, so that the sampler learns from it."""
    return trial.state == TrialState.COMPLETE and "error" not in trial.user_attrs


def is_enqueued(trial: FrozenTrial) -> bool:
    """Return whether the parameters of `trial` were given, as opposed to proposed by the sampler."""
    return "fixed_params" in trial.system_attrs


def get_score(trial: FrozenTrial) -> float:
    """Return the value of `trial`, or 0 if it has none."""
    return trial.value or 0.0


def get_best_trial(trials: Iterable[FrozenTrial]) -> FrozenTrial | None:
    """Return the trained trial with the highest value. The delivered model may come from another one."""
    return max(filter(is_trained, trials), key=get_score, default=None)


def get_starting_trial_number(trials: Iterable[FrozenTrial]) -> int:
    """Return the number of the trial with the starting configuration: the recommended one, or else trial 0."""
    return next((trial.number for trial in trials if RECOMMENDED_ATTRIBUTE in trial.user_attrs), 0)


def get_outcome(trial: FrozenTrial) -> str:
    """Return "complete", "pruned", "diverged", "failed", "unfinished" or "waiting"."""
    if trial.state == TrialState.COMPLETE and not is_trained(trial):
        return "diverged"
    return {TrialState.FAIL: "failed", TrialState.RUNNING: "unfinished"}.get(trial.state, trial.state.name.lower())
