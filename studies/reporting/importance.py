"""Parameter importance.

Optuna's evaluators ignore pruned trials, which are many of ours, and its default one mistakes a parameter on which the
sampler happened to converge for an important one.
"""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from aoa.search_spaces import Choice, Parameter, SearchSpace

_MIN_TRIAL_COUNT = 6
_RIDGE_PENALTY = 3.0


def compute_importances(space: SearchSpace, trials: list[FrozenTrial]) -> dict[str, float]:
    """Return each parameter's fraction of the variance of an additive fit: quadratic, or one level per choice."""
    trials = [trial for trial in trials if trial.intermediate_values]
    parameters = {
        name: each for name, each in space.parameters.items() if any(name in trial.params for trial in trials)
    }
    if len(trials) < _MIN_TRIAL_COUNT or not parameters:
        return {}
    blocks = [_encode_values(each, [trial.params.get(name) for trial in trials]) for name, each in parameters.items()]
    design = np.hstack(blocks)
    gram = design.T @ design + _RIDGE_PENALTY * np.eye(design.shape[1])
    weights = np.linalg.solve(gram, design.T @ _compute_advantages(trials))
    block_weights = np.split(weights, np.cumsum([block.shape[1] for block in blocks])[:-1])
    variances = np.array([np.var(block @ each) for block, each in zip(blocks, block_weights, strict=True)])
    return dict(zip(parameters, (variances / (variances.sum() or 1)).tolist(), strict=True))


def _compute_advantages(trials: list[FrozenTrial]) -> np.ndarray:
    """Return each trial's mean difference from the mean score at equal cost."""
    scores_by_step = defaultdict(list)
    for trial in trials:
        for step, score in trial.intermediate_values.items():
            scores_by_step[step].append(score)
    means = {step: fmean(scores) for step, scores in scores_by_step.items()}
    return np.array(
        [fmean(score - means[step] for step, score in trial.intermediate_values.items()) for trial in trials]
    )


def _encode_values(parameter: Parameter, values: list[Any]) -> np.ndarray:
    """Return centered feature columns, which are 0 where a conditional parameter is inactive (None)."""
    is_active = np.array([value is not None for value in values])
    active_values = [value for value in values if value is not None]
    if isinstance(parameter, Choice):
        features = np.array([[value == choice for choice in parameter.choices] for value in active_values], dtype=float)
    else:
        positions = np.array([2 * parameter.normalize(value) - 1 for value in active_values])
        features = np.column_stack([positions, positions**2]) * 2  # about the variance of a choice's columns together
    columns = np.zeros((len(values), features.shape[1]))
    columns[is_active] = features - features.mean(axis=0)
    return columns
