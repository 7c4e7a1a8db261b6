"""The published variant as an asynchronous sampler: each trial moves one object.

Trial n belongs to object n mod size. An object's position is that of its best trial. Its state (density, volume and
acceleration) is the one that its latest trial stored.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from aoa.core.observations import Observations
from aoa.core.seeding import create_rng
from aoa.population import Population, Settings, advance_population
from aoa.schedule import Schedule

# Stored in studies, as {"format": STATE_FORMAT_VERSION, "material": ObjectState}.
STATE_ATTRIBUTE_KEY = "aoa:material"
STATE_FORMAT_VERSION = 1

ObjectState = dict[str, list[float]]  # [density, volume, acceleration] by parameter name.


def move_object(
    trial_number: int,
    trials: list[FrozenTrial],
    observations: Observations,
    names: list[str],
    schedule: Schedule,
    seed: int,
    settings: Settings,
) -> tuple[np.ndarray, ObjectState]:
    """Rebuild the population from the study, and move one object.

    Args:
        trial_number: Selects the object and the iteration.
        trials: All trials of the study, indexed by number.
        observations: The finished trials; at least one must have succeeded.
        names: The parameter name of each column.
        schedule: Gives the population size and t / T.
        seed: The seed of the study.
        settings: The algorithm's constants.

    Returns:
        The proposed position and the updated state of the object.
    """
    rng, size = create_rng(seed, trial_number), schedule.size
    numbers, ranking = observations.trial_numbers, observations.rank_rows()[: observations.success_count]
    # The extra last row is the best object. An object without a result keeps its random position.
    population = Population.from_positions(rng.random((size + 1, len(names))), create_rng(seed, 0, "material"))
    object_indices, best_ranks = np.unique(numbers[ranking] % size, return_index=True)
    for index, row in zip([*object_indices, size], [*ranking[best_ranks], ranking[0]], strict=True):
        point = observations.points[row]
        np.copyto(population.position[index], point.clip(0, 1), where=~np.isnan(point))
    object_indices, latest_rows = np.unique(numbers[::-1] % size, return_index=True)
    for index, number in zip([*object_indices, size], [*numbers[::-1][latest_rows], numbers[ranking[0]]], strict=True):
        state = _load_state(trials[number])
        for column, name in enumerate(names):
            if name in state:
                for array, value in zip(population[1:], state[name], strict=True):
                    array[index, column] = value

    best, progress = population.select_rows([size]), schedule.compute_progress(trial_number)
    moved = advance_population(population.select_rows(np.arange(size)), best, progress, rng, settings)
    position, *state_arrays = (array[trial_number % size] for array in moved)
    return position, dict(zip(names, np.transpose(state_arrays).tolist(), strict=True))


def store_state(study: optuna.Study, trial: FrozenTrial, state: ObjectState) -> None:
    """Write `state` to a system attribute of `trial`, in the storage of `study`."""
    # Optuna has no public API for sampler state.
    attribute: dict[str, Any] = {"format": STATE_FORMAT_VERSION, "material": state}
    study._storage.set_trial_system_attr(trial._trial_id, STATE_ATTRIBUTE_KEY, attribute)


def _load_state(trial: FrozenTrial) -> ObjectState:
    attribute = trial.system_attrs.get(STATE_ATTRIBUTE_KEY, {"format": STATE_FORMAT_VERSION, "material": {}})
    if (version := attribute.get("format")) != STATE_FORMAT_VERSION:
        raise ValueError(f"Trial {trial.number} has sampler state in format {version}; upgrade aoa-tune.")
    return attribute["material"]
