import optuna
import pytest

from aoa.search_spaces import get_study_space, split_network
from aoa.studies.config.space_overrides import apply_space_overrides


@pytest.mark.parametrize(("study", "prefix"), [("qdcnn", ""), ("auto", "qcnn.")])
@pytest.mark.parametrize("optimizer", ["aoa", ["gradient", "aoa"]])
def test_naming_the_angle_optimizer_trains_the_angles_unless_that_is_overridden(study, prefix, optimizer):
    space, overrides = get_study_space(study), {f"{prefix}angle_optimizer": optimizer}
    assert apply_space_overrides(space, overrides).fixed[f"{prefix}trainable_angles"] is True
    overrides[f"{prefix}trainable_angles"] = [False, True]
    assert f"{prefix}trainable_angles" in apply_space_overrides(space, overrides).parameters


@pytest.mark.parametrize(("override", "low", "high"), [(0.5, 0.5, 0.5), ({"high": 2e-4}, 1e-4, 2e-4)])
def test_override_for_one_network_replaces_a_shared_parameter(override, low, high):
    space = apply_space_overrides(get_study_space("auto"), {"unet.momentum": 0.1, "unet.learning_rate": override})
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for network in ("unet", "dcnn"):
        study.enqueue_trial({"network": network})
    (_, unet_settings), (_, dcnn_settings) = (split_network(space.suggest(study.ask())) for _ in range(2))
    assert low <= unet_settings["learning_rate"] <= high
    assert unet_settings["momentum"] == 0.1 < dcnn_settings["momentum"]
