from dataclasses import replace

import pytest

from aoa.search_spaces import SPACES, get_study_space
from aoa.studies.config.options import resolve_options
from aoa.studies.fine_tuning.source import Source, SourceRecord
from aoa.studies.fine_tuning.space import (
    conform_options,
    create_fine_tuning_space,
    estimate_scale,
    select_source_trials,
)
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.checkpoints.serialization import serialize_checkpoint
from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.errors import InputError

PARAMETERS = {"learning_rate": 0.004, "optimizer": "sgd", "width": 12, "shared_turns": True, "downscale": 2}


@pytest.fixture(scope="module")
def dataset(arrays):
    return dataset_from_arrays(*arrays)


def create_source(network="unet", parameters=PARAMETERS, own_builder=None, **record):
    metadata = ModelMetadata(
        network=network, own_builder=own_builder, parameters=parameters, bands=(1, 2, 3), mean=(), std=(), crop=64
    )
    return Source(None, serialize_checkpoint({}, metadata.model_dump(mode="json")), SourceRecord(**record))


def create_space(source, dataset, road_width=10, **options):
    options = conform_options(resolve_options(options), source, print)
    scale = estimate_scale(source, dataset, road_width)
    return create_fine_tuning_space(source, scale, options, options.space, dataset, compact=True, warn=print)


def test_architecture_is_fixed_and_the_only_initial_trial_follows_the_source(dataset):
    space = create_space(create_source(), dataset)
    assert space.fixed == {"width": 12, "shared_turns": True}
    assert not {"width", "levels", "stem_stride", "shared_turns"} & space.parameters.keys()
    (start,) = space.initial_trials
    assert (start["optimizer"], start["downscale"], start["crop_size"]) == ("sgd", 2, 64)
    assert start["learning_rate"] == 0.004
    assert space.portfolio_trials[0] == start | {"learning_rate": start["learning_rate"] / 4}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, 0.012), ({"learning_rate": 0.08}, 0.08), ({"encoder": "resnet18"}, 0.004), ({"optimizer": "adam"}, 0.004)],
)
def test_muon_starts_at_three_times_the_learning_rate_up_to_a_limit(changes, expected, dataset):
    source = create_source(parameters=PARAMETERS | {"optimizer": "muon"} | changes)
    assert create_space(source, dataset).start["learning_rate"] == expected


@pytest.mark.parametrize("network", SPACES)
def test_every_initial_value_is_in_range_and_no_encoder_is_downloaded(network, dataset):
    source_space = get_study_space(network, compact=False)
    parameters = {**source_space.fixed, **source_space.start, "weight_decay": 0, "learning_rate": 1e-5}
    space = create_space(create_source(network, parameters), dataset)
    assert all(parameter.start in parameter for parameter in space.parameters.values())
    assert space.fixed.get("pretrained", True) != ("encoder" in parameters)
    assert space.fixed.items() - {("pretrained", False)} <= parameters.items()


@pytest.mark.parametrize(
    ("ground_resolution", "record", "expected"),
    [
        (0.4, {"ground_resolution": 1.0, "road_width": 10}, (5, 160)),
        (None, {"ground_resolution": 1.0, "road_width": 5}, (4, 128)),
        (0.4, {"road_width": 60}, (1, 32)),
        (0.4, {}, (2, 64)),
    ],
)
def test_downscale_follows_the_ground_resolution_or_else_the_road_width(ground_resolution, record, expected, dataset):
    space = create_space(create_source(**record), replace(dataset, ground_resolution=ground_resolution), samples=64)
    assert (space.start["downscale"], space.crop) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": "dcnn"}, "is unet, whose weights do not fit --study dcnn"),
        ({"model": "roads:build"}, "do not fit --model"),
        ({"quantum": True}, "without a quanvolution stem"),
        ({"space": {"width": 16}}, "width = 12"),
        ({"space": {"width": {"low": 16, "high": 32}}}, "width = 12"),
        ({"space": {"levels": 3}}, "no stored setting levels"),
        ({"study": "auto", "space": {"network": ["dcnn", "qdcnn"]}}, "network = unet"),
    ],
)
def test_another_architecture_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        conform_options(resolve_options(options), create_source(), print)


def test_overrides_that_allow_the_architecture_are_accepted(dataset):
    overrides = {"network": ["unet", "dcnn"], "width": [12, 16], "dcnn": {"width": 8}, "unet": {"shared_turns": False}}
    space = create_space(create_source(), dataset, study="auto", space=overrides | {"learning_rate": {"start": 0.02}})
    assert space.fixed == {"width": 12, "shared_turns": False}
    assert space.start["learning_rate"] == 0.02


def test_custom_model_needs_its_factory_and_keeps_its_settings_and_crop(dataset):
    source = create_source("own", {"learning_rate": 0.001, "downscale": 3}, "roads:build", road_width=2)
    with pytest.raises(InputError, match="pass it with --model"):
        create_space(source, dataset)
    space = create_space(source, dataset, model="moved:build")
    assert (space.fixed, space.crop) == ({"downscale": 3}, 64)


def test_source_trials_keep_the_training_hyperparameters_that_are_in_range(dataset):
    source = create_source(trials=[(PARAMETERS, 0.5), (PARAMETERS | {"optimizer": "adam"}, 0.6)])
    space = create_space(source, dataset, space={"optimizer": ["sgd", "muon"]})
    expected = {"learning_rate": 0.004, "optimizer": "sgd"}
    assert select_source_trials(source, space) == [(expected, 0.5)]


def test_circuit_structure_is_fixed_and_the_angle_optimizer_is_free(dataset):
    structure = {"qubits": 3, "circuit_count": 5, "gate_set": "qaoa", "quantum_layer_count": 2, "mix_bands": True}
    source = create_source("qdcnn", structure | {"trainable_angles": False})
    space = create_space(source, dataset, space={"angle_optimizer": "aoa"})
    assert space.fixed == structure | {"trainable_angles": True, "angle_optimizer": "aoa"}
    assert not {"hadamard", "dilation", "circuit_depth"} & space.parameters.keys()
    with pytest.raises(InputError, match="qubits = 3, which its weights depend on"):
        create_space(source, dataset, space={"qubits": 4})
