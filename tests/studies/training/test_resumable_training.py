import math
from itertools import count

import pytest
import torch

from aoa.studies.errors import StopRequested
from aoa.studies.search.history import Segment
from aoa.studies.search.moves import GENERATION_COUNT, get_mutable_parameters, propose_moves
from aoa.studies.search.strategy import FinalLimits
from aoa.studies.training.adaptation import adapt_hyperparameters

FINAL_SEGMENT = Segment(trial=0, index=1, end_cost=None)


def assert_equal_states(first, second):
    torch.testing.assert_close(first.get_state()[0], second.get_state()[0], rtol=0, atol=0)


def test_paused_and_measured_training_equals_an_uninterrupted_one(create_training):
    uninterrupted, paused = create_training(0, optimizer="muon"), create_training(1, optimizer="muon")
    uninterrupted.train(320)
    paused.train(160)
    paused.measure(160)
    paused.save()
    resumed = create_training(1, optimizer="muon")
    resumed.train(320)
    assert_equal_states(resumed, uninterrupted)


def test_flops_budget_charges_larger_configurations_more(context, create_training):
    context.run_config = context.run_config.model_copy(update={"cost_unit": "flops", "reference_sample_seconds": 1.0})
    small, wide, large_crops = create_training(), create_training(width=16), create_training(crop_size=32)
    assert large_crops.cost_per_sample == pytest.approx(4 * small.cost_per_sample)
    assert wide.cost_per_sample > 1.3 * small.cost_per_sample
    trained, searched = (create_training(quantum=True, qubits=2, angle_optimizer=name) for name in ("gradient", "aoa"))
    assert searched.cost_per_sample == pytest.approx(1.5 * trained.cost_per_sample)
    large_crops.train(128 * small.cost_per_sample)
    assert large_crops.trainer.samples_seen == 32


def test_moves_stay_in_range_and_depend_on_earlier_gains(context):
    space = context.run_config.space
    parameters = get_mutable_parameters(space)
    moves = [propose_moves(parameters, space.start, gains, seed=0) for gains in ([], [[0.1, -0.1]], [[-0.1, 0.1]])]
    assert all(value in parameters[name] for generation in moves for move in generation for name, value in move.items())
    assert moves[0] != moves[1] != moves[2]
    assert moves[1] == propose_moves(parameters, space.start, [[0.1, -0.1]], seed=0)


def test_adaptation_raises_a_low_learning_rate_and_survives_stops(context, create_training):
    def adapt(trial):
        training = create_training(trial, learning_rate=1e-4)
        training.train(64)
        training.save()
        adapt_hyperparameters(training, FINAL_SEGMENT.replace(trial=trial), FinalLimits(math.inf, 2400), math.inf)
        return training

    uninterrupted, calls = adapt(0), count()
    assert uninterrupted.schedule[-1].parameters["learning_rate"] > 1e-4
    assert len(uninterrupted.move_gains["1"]) == GENERATION_COUNT
    assert uninterrupted.trainer.samples_seen == pytest.approx(64 + (2400 - 64) / 2, rel=0.1)

    def stop_sometimes():
        if next(calls) % 37 == 36:
            raise StopRequested

    context.raise_if_stopped, context.evaluator._after_batch, stop_count = stop_sometimes, stop_sometimes, 0
    while True:
        try:
            resumed = adapt(1)
            break
        except StopRequested:
            stop_count += 1
    assert stop_count >= 3
    assert resumed.schedule == uninterrupted.schedule
    assert_equal_states(resumed, uninterrupted)
    assert not [name for name in context.artifacts.list_names() if "fork" in name]


def test_angle_search_resumes_bit_for_bit(create_training):
    values = {"quantum": True, "qubits": 2, "angle_optimizer": "aoa", "batch_size": 2}
    uninterrupted, paused = create_training(0, **values), create_training(1, **values)
    uninterrupted.train(40)
    paused.train(20)
    paused.save()
    resumed = create_training(1, **values)
    resumed.train(40)
    assert_equal_states(resumed, uninterrupted)
    assert not torch.equal(*(each.get_state()[0]["network/stem.1.circuits.angles"] for each in (paused, resumed)))
