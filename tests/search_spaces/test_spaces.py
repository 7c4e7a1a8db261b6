import warnings
from dataclasses import replace

import optuna
import pytest
import torch

from aoa.search_spaces import SPACES, Choice, Float, Int, get_space, get_study_space, split_network
from aoa.trainers.hyperparameters import TRAINING_HYPERPARAMETER_NAMES, split_parameters
from aoa.trainers.models import MODELS, create_model

for_every_space = pytest.mark.parametrize("name", SPACES)
for_both_sizes = pytest.mark.parametrize("compact", [True, False])


def get_boundary_values(parameter):
    return parameter.choices if isinstance(parameter, Choice) else (parameter.low, parameter.high)


def build_network(name, space, values):
    _, settings = split_parameters({**space.fixed, **values})
    if "encoder" in get_space(name, compact=True).parameters:
        settings["encoder"] = "test_resnet" if settings["encoder"] == space.start["encoder"] else "resnet10t"
    return create_model(name, pretrained=False, **settings)


def compute_outputs(name, space, values):
    """Return the training logits, the auxiliary loss and the parameter count."""
    torch.manual_seed(0)
    network = build_network(name, space, values)
    images = torch.randn(1, 3, 48, 48, generator=torch.Generator().manual_seed(1))
    road = (images[:, :1] > 1).float()
    logits, loss = network.training_outputs(images, road, torch.ones_like(road))
    (logits.mean() + loss).backward()
    assert all(weights.grad.isfinite().all() for weights in network.parameters())
    return logits.tolist(), loss.item(), sum(weights.numel() for weights in network.parameters())


def test_every_network_has_a_space():
    assert list(SPACES) == list(MODELS)
    with pytest.raises(ValueError, match="Did you mean 'unet'"):
        get_space("unit")


@for_every_space
@for_both_sizes
def test_initial_trials_are_within_the_space(name, compact):
    space = get_space(name, quantum=True, compact=compact)
    assert {"learning_rate", "batch_size", "circuit_depth"} <= space.parameters.keys()
    assert not space.fixed.keys() & space.parameters.keys()
    # A fixed trial warns of a value outside its range or off its step.
    with warnings.catch_warnings(action="error"):
        assert space.suggest(optuna.trial.FixedTrial(space.start)) == {**space.fixed, **space.start}
        initial, recommended = space.initial_trials
        assert initial == space.start
        assert space.recommended.items() <= recommended.items()
        assert space.suggest(optuna.trial.FixedTrial(recommended)) == {**space.fixed, **recommended}


def test_recommended_values_outside_a_custom_space_are_ignored():
    narrowed = {"learning_rate": Float(0.05, 0.1, 0.07), "batch_size": Int(2, 16, 2, step=7)}
    space = replace(get_space("dcnn", compact=True), parameters=narrowed)
    assert space.initial_trials == [space.start]
    space = replace(space, parameters=narrowed | {"optimizer": Choice(("sgd", "muon"), "sgd")})
    assert space.initial_trials[1] == {"learning_rate": 0.07, "batch_size": 2, "optimizer": "muon"}


@for_every_space
def test_every_searched_setting_changes_the_network(name):
    space = get_space(name, quantum=name == "resunet", compact=True)
    start = compute_outputs(name, space, space.start)
    for setting, parameter in space.parameters.items():
        if setting not in (*TRAINING_HYPERPARAMETER_NAMES, "angle_optimizer"):
            for value in set(get_boundary_values(parameter)) - {parameter.start}:
                assert compute_outputs(name, space, space.start | {setting: value}) != start, setting
    assert get_space(name).parameters.keys() == get_space(name, compact=True).parameters.keys()


@for_every_space
@for_both_sizes
def test_every_integer_value_builds_with_the_other_settings_at_maximum(name, compact):
    space = get_space(name, compact=compact)
    highest = {setting: get_boundary_values(parameter)[-1] for setting, parameter in space.parameters.items()}
    if "qubits" in highest:
        highest["qubits"] = 2  # the operators of six qubits are slow to construct
    for setting, parameter in space.parameters.items():
        if isinstance(parameter, Int) and setting not in (*TRAINING_HYPERPARAMETER_NAMES, "circuit_depth", "downscale"):
            for value in range(parameter.low, parameter.high + 1, parameter.step):
                with torch.device("meta"):
                    network = build_network(name, space, highest | {"downscale": 1, setting: value})
                assert space.crop % network.stride == 0


@pytest.mark.parametrize("name", ["qdcnn", "qcnn"])
def test_quantum_option_does_not_change_a_quantum_space(name):
    assert get_space(name, quantum=True) == get_space(name)


@for_every_space
@pytest.mark.parametrize(("road_width", "timeout"), [(0, None), (13, 240), (90, 10**5)])
def test_scaled_starting_configuration_and_portfolio_are_within_the_space(name, road_width, timeout):
    space = get_study_space(name, compact=True, road_width=road_width, timeout=timeout)
    assert space.recommended.items() <= space.initial_trials[-1].items()
    assert space.initial_trials[-1]["downscale"] == {0: 1, 13: 2, 90: 4}[road_width]
    start, neighbor = space.initial_trials[-1], space.portfolio_trials[0]
    assert neighbor["downscale"] != start["downscale"]
    assert neighbor["crop_size"] / neighbor["downscale"] == start["crop_size"] / start["downscale"]
    with torch.device("meta"):
        assert build_network(name, space, space.initial_trials[-1]).stride >= 1


def test_roomy_recommends_a_wider_compact_network():
    default, roomy = (get_space("dcnn", compact=True, roomy=roomy).initial_trials[-1] for roomy in (False, True))
    assert roomy["width"] == 2 * default["width"]
    assert get_space("dcnn", roomy=True) == get_space("dcnn")


def test_long_portfolio_alternates_with_proposals():
    space = get_study_space("auto", compact=True)
    enqueued = [space.get_enqueued_values(number) for number in range(40)]
    assert [values is None for values in enqueued[:8]] == [False] * 4 + [True, False] * 2
    assert list(filter(None, enqueued)) == [*space.initial_trials, *space.portfolio_trials]
    assert {values["network"] for values in filter(None, enqueued)} == set(SPACES)


def test_auto_space_activates_only_the_selected_network():
    space = get_study_space("auto", compact=True)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(40):
        network, settings = split_network(space.suggest(trial := study.ask()))
        own_space = get_study_space(network, compact=True)
        assert settings.keys() == own_space.parameters.keys() | own_space.fixed.keys()
        assert len(trial.params) == len(own_space.parameters) + 1
    for values in [space.initial_trials[-1], space.portfolio_trials[0]]:
        network, settings = split_network(values)
        assert settings == get_study_space(network, compact=True).initial_trials[-1]
