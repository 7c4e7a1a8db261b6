"""Stops a poor trial before it reaches the first rung."""

from statistics import median

import optuna
from optuna.trial import FrozenTrial

from aoa.studies.search.trial_queries import is_enqueued

PRUNING_FRACTION = 0.5  # of a trial's cost
_MIN_COMPARED_TRIALS = 3


class HalfwayPruner(optuna.pruners.BasePruner):
    """Prunes a proposed trial that is below the median of the others. It is stateless, so a resume decides the same.

    Optuna's `MedianPruner` compares with complete trials only, a threshold that lucky early scores keep raising.
    """

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if is_enqueued(trial) or (step := trial.last_step) is None:
            return False
        other_scores = [
            other.intermediate_values[step]
            for other in study.get_trials(deepcopy=False)
            if other.number != trial.number and step in other.intermediate_values
        ]
        return len(other_scores) >= _MIN_COMPARED_TRIALS and trial.intermediate_values[step] < median(other_scores)
