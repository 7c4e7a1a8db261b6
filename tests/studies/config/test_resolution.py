import optuna
import pytest

from aoa.search_spaces import SPACES, get_space, split_network
from aoa.studies.config.options import resolve_options
from aoa.studies.config.resolution import resolve_run_config
from aoa.studies.config.run_config import RunConfig, create_metadata
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.errors import InputError

PRETRAINED_NETWORKS = ("fcn", "deeplabv3plus", "pspnet", "linknet34", "dlinknet", "coanet", "mecanet")


@pytest.fixture
def resolve(arrays):
    def resolve_config(stored=None, on_gpu=False, scale=1, warn=print, **options):
        dataset = dataset_from_arrays(*(stack.repeat(scale, 1).repeat(scale, 2) for stack in arrays))
        study_options = resolve_options({"study": "dcnn", **options}, None)
        return resolve_run_config(
            study_options,
            stored,
            dataset=dataset,
            source=None,
            model_factory=None,
            on_gpu=on_gpu,
            storage=None,
            warn=warn,
        )

    return resolve_config


@pytest.fixture
def available_encoders(monkeypatch):
    """The encoders whose weights the hub has. None is ever downloaded."""
    available = set()

    def fetch_weights_file(name, *, check_only=False):
        if name not in available:
            raise InputError(f"Could not download the weights of {name}.")

    monkeypatch.setattr("aoa.trainers.layers.encoder._fetch_weights_file", fetch_weights_file)
    return available


@pytest.mark.parametrize(
    ("options", "cost_unit", "searches_crop_size"),
    [
        ({}, "flops", True),
        ({"timeout": 240}, "seconds", True),
        ({"timeout": 240, "crop": 48}, "seconds", False),
        ({"timeout": 240, "samples": 64}, "samples", False),
    ],
)
def test_crop_size_is_searched_only_where_the_cost_accounts_for_it(resolve, options, cost_unit, searches_crop_size):
    config = resolve(**options)
    assert (config.cost_unit, "crop_size" in config.space.parameters) == (cost_unit, searches_crop_size)


def test_wide_roads_are_downscaled_and_long_budgets_get_wider_networks(resolve):
    default, wide_roads, long_budget = (
        resolve(samples=8, crop=128, **options).space.initial_trials
        for options in ({}, {"scale": 3}, {"timeout": 1920})
    )
    assert default[0] == wide_roads[0] == long_budget[0]
    assert (default[1]["downscale"], wide_roads[1]["downscale"]) == (1, 2)
    assert long_budget[1]["width"] == 2 * default[1]["width"]


@pytest.mark.parametrize(("first", "second"), [(60, 1800), (1800, 60), (1800, None), (None, 60)])
def test_study_resumes_under_another_timeout_with_its_own_space_and_trial_cost(resolve, first, second):
    stored = RunConfig.model_validate_json(resolve(timeout=first).model_dump_json())
    resumed = resolve(stored, timeout=second)
    assert (resumed.describe_differences(stored), resumed.space) == ([], stored.space)


@pytest.mark.parametrize("samples", [None, 64])
def test_final_validation_is_limited_only_where_the_timeout_does_not_afford_the_split(resolve, samples):
    short, long, unlimited = (resolve(scale=24, samples=samples, timeout=timeout) for timeout in (1, 3600, None))
    assert short.final_validation_pixels == 12 * 256**2
    assert long.final_validation_pixels is unlimited.final_validation_pixels is None
    resumed = resolve(short, scale=24, samples=samples, timeout=3600)
    assert resumed.final_validation_pixels == short.final_validation_pixels


def test_fixing_a_searched_crop_size_is_a_difference(resolve):
    stored = resolve(timeout=240)
    assert "crop_size" in resolve(stored, timeout=240, crop=64).describe_differences(stored)[0]


def test_auto_leaves_out_networks_without_weights_and_says_so(resolve, available_encoders):
    messages = []
    space = resolve(study="auto", samples=8, warn=messages.append).space
    assert set(SPACES) - set(space.parameters["network"].choices) == set(PRETRAINED_NETWORKS)
    assert all(name in messages[0] for name in PRETRAINED_NETWORKS)
    assert not [name for name in space.parameters if name.startswith("linknet34.")]
    available_encoders.add("resnet18")
    space = resolve(study="auto", samples=8).space
    assert space.parameters["network"].choices == tuple(SPACES)
    assert space.parameters["linknet34.encoder"].choices == ("resnet18",)


def test_auto_takes_overrides_for_one_network_or_for_all(resolve, arrays):
    overrides = {"network": ["unet", "qdcnn"], "width": 8, "unet": {"levels": 2}}
    config = resolve(study="auto", samples=8, quantum=True, space=overrides)
    study, dataset, networks = (
        optuna.create_study(sampler=optuna.samplers.RandomSampler(0)),
        dataset_from_arrays(*arrays),
        set(),
    )
    for _ in range(6):
        metadata = create_metadata(config, dataset, config.space.suggest(study.ask()))
        build_network(metadata)
        assert (metadata.parameters["width"], "circuit_depth" in metadata.parameters) == (8, True)
        assert metadata.parameters.get("levels") == (2 if metadata.network == "unet" else None)
        networks.add(metadata.network)
    assert networks == {"unet", "qdcnn"}
    network, settings = split_network(config.space.initial_trials[-1])
    assert (network, settings["learning_rate"]) == (
        "unet",
        get_space("unet", compact=True).recommended["learning_rate"],
    )


@pytest.mark.parametrize("overrides", [{"network": ["unet", "unit"]}, {"network": "unit"}, {"unit.width": 8}])
def test_auto_rejects_an_unknown_network(resolve, overrides):
    with pytest.raises(InputError, match="Did you mean 'unet'"):
        resolve(study="auto", samples=8, pretrained="none", space=overrides)
