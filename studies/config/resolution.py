"""Resolves a user's options, and what a run directory already holds, to a configuration that is known to start."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from aoa.names import suggest_name
from aoa.search_spaces import AUTO, NETWORK_PARAMETER, SearchSpace, Value
from aoa.studies.config import budget
from aoa.studies.config.options import StudyOptions
from aoa.studies.config.run_config import TRAINING_TO_SUBSET_PIXEL_RATIO, Origin, RunConfig, create_metadata
from aoa.studies.config.space_overrides import flatten_network_tables, get_boundary_values
from aoa.studies.config.study_space import create_study_space
from aoa.studies.errors import format_error
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.data import Dataset, DataSource
from aoa.trainers.data.road_width import estimate_road_width
from aoa.trainers.errors import InputError
from aoa.trainers.hyperparameters import TRAINING_HYPERPARAMETER_NAMES
from aoa.trainers.models.custom import ModelFactory, get_model_factory_name
from aoa.trainers.scores.cost import count_flops, use_evaluation_mode
from aoa.trainers.scores.tiles import REPRESENTATIVE_PIXEL_COUNT

_COST_FIELDS = ("cost_unit", "samples", "trial_seconds", "reference_sample_seconds")
_VALIDATION_FIELDS = ("subset_pixels", "final_validation_pixels")

SpaceFactory = Callable[..., SearchSpace]  # with the arguments of `create_study_space`


def resolve_run_config(
    options: StudyOptions,
    stored: RunConfig | None,
    *,
    dataset: Dataset,
    source: DataSource | None,
    model_factory: ModelFactory | None,
    on_gpu: bool,
    storage: str | None,
    warn: Callable[[str], None] = lambda message: None,
    origin: Origin | None = None,
    create_space: SpaceFactory = create_study_space,
) -> RunConfig:
    """Return the run's configuration. An option that is None takes the `stored` value, or else its default.

    Args:
        options: What the user gave.
        stored: The configuration in the run directory, if the run exists.
        dataset: The decoded data.
        source: Where it came from, or None for arrays.
        model_factory: The function that builds a custom model.
        on_gpu: Whether the workers have GPUs.
        storage: The database URL without its password.
        warn: Receives a message for each part of the space that is left out.
        origin: The source of a fine-tuning study.
        create_space: Creates the space of a new study.

    Raises:
        InputError: A network of the space cannot be built.
    """

    def get_option(name: str, default: Any) -> Any:
        value = getattr(options, name)
        return value if value is not None else getattr(stored, name) if stored else default

    study, compact = options.study or "own", bool(get_option("compact", not on_gpu))
    overrides = flatten_network_tables(options.space) if study == AUTO else options.space
    overrides = overrides | ({} if options.encoder_weights is None else {"pretrained": options.encoder_weights})
    trials = options.trials
    if trials is None and options.timeout is None:
        trials = (stored and stored.trials) or budget.get_default_trial_count(on_gpu)
    space: SearchSpace
    stored_space_options = stored and (stored.study, stored.quantum, stored.compact, stored.space_changes)
    ignores_crop = stored and options.crop and stored.searches_crop_size and "crop_size" not in overrides
    if stored and stored_space_options == (study, options.quantum, compact, overrides) and not ignores_crop:
        # It is kept even if a later release, or another budget, has other defaults.
        space = replace(stored.space, crop=options.crop or stored.space.crop)
    else:
        space = create_space(options, overrides, dataset, compact=compact, warn=warn)
    run_config = RunConfig(
        study=study,
        own_builder=get_model_factory_name(model_factory) if model_factory else None,
        quantum=options.quantum,
        compact=compact,
        space=space,
        space_changes=overrides,
        fingerprint=dataset.fingerprint,
        training_pixels=len(dataset.train.labels),
        samples=options.samples or 0,
        sampler=get_option("sampler", "aoa"),
        seed=get_option("seed", 0),
        prune=get_option("prune", True),
        adapt=get_option("adapt", False),
        init_from=origin,
        road_width=(stored and stored.road_width) or estimate_road_width(dataset.train),
        source=source,
        trials=trials,
        timeout=options.timeout,
        final_samples=options.final_samples,
        storage=storage,
        study_name=stored.study_name if stored else study,
    )
    needs_flops = stored is None and (options.samples is None or options.timeout is not None)
    flops = _validate_networks(run_config, dataset, model_factory, needs_flops)
    if stored:
        names = _VALIDATION_FIELDS + _COST_FIELDS * (options.samples is None)
        return run_config.model_copy(update={name: getattr(stored, name) for name in names})
    if options.samples is None:
        run_config = run_config.model_copy(update=_resolve_trial_cost(run_config, flops, on_gpu))
    run_config = run_config.model_copy(update=_resolve_validation_sizes(run_config, dataset, flops, on_gpu))
    if not storage:
        return run_config
    # In a database, equal configurations meet in one study and different ones stay apart.
    return run_config.model_copy(update={"study_name": f"{study}-{run_config.compute_digest()}"})


def _resolve_trial_cost(run_config: RunConfig, flops: int, on_gpu: bool) -> dict[str, Any]:
    """Return the costs and the subset size of a run without `samples`, given its starting configuration's `flops`."""
    crop_size = run_config.starting_crop_size
    fields: dict[str, Any] = {
        "reference_sample_seconds": budget.estimate_sample_seconds(flops, crop_size, on_gpu=False)
    }
    if run_config.timeout is None:
        sample_count = budget.get_default_sample_count(on_gpu=on_gpu, synthetic=run_config.synthetic)
        fields |= {"cost_unit": "flops"}
    else:
        sample_seconds = budget.estimate_sample_seconds(flops, crop_size, on_gpu=on_gpu)
        trial_seconds = budget.get_trial_seconds(run_config.timeout, run_config.trials, sample_seconds)
        sample_count = max(round(trial_seconds / sample_seconds), 1)
        fields |= {"cost_unit": "seconds", "trial_seconds": trial_seconds}
    subset_pixels = max(sample_count * crop_size**2 // TRAINING_TO_SUBSET_PIXEL_RATIO, REPRESENTATIVE_PIXEL_COUNT)
    return fields | {"samples": sample_count, "subset_pixels": subset_pixels}


def _resolve_validation_sizes(run_config: RunConfig, dataset: Dataset, flops: int, on_gpu: bool) -> dict[str, Any]:
    """Return the `_VALIDATION_FIELDS`. Scoring a large split must not take the time of the final training."""
    fields = {"subset_pixels": run_config.subset_pixel_count}
    if run_config.timeout is None:
        return fields
    crop_size = run_config.starting_crop_size
    pixel_count = budget.get_final_validation_pixel_count(run_config.timeout, flops, crop_size, on_gpu=on_gpu)
    pixel_count = max(pixel_count, run_config.subset_pixel_count, REPRESENTATIVE_PIXEL_COUNT)
    return fields | {"final_validation_pixels": pixel_count} if pixel_count < dataset.val.valid_counts.sum() else fields


def _validate_networks(
    run_config: RunConfig, dataset: Dataset, model_factory: ModelFactory | None, needs_flops: bool
) -> int:
    """Build the starting configuration, and the bounds of the user's ranges, so that a mistake costs no trial.

    Returns:
        The FLOPs of predicting one crop if `needs_flops`, which costs a second of imports, or else 0.
    """
    space = run_config.space
    starting_values = run_config.starting_values

    def build(values: Mapping[str, Value], *, skip_pretrained: bool = True) -> torch.nn.Module:
        metadata = create_metadata(run_config, dataset, {**space.start, **starting_values, **values})
        return build_network(metadata, model_factory, skip_pretrained=skip_pretrained)

    try:
        with torch.random.fork_rng([]):
            network = build({}, skip_pretrained=False)
            for values in _list_boundary_configurations(run_config):
                build(values)
            crop_size = run_config.starting_crop_size
            images = torch.zeros(2, len(dataset.bands), crop_size, crop_size)
            if needs_flops:
                return count_flops(network, images) // len(images)
            with use_evaluation_mode(network):
                network(images)
            return 0
    except Exception as error:
        if isinstance(error, InputError):
            raise InputError(f"{error}{_suggest_spelling(run_config, str(error))}") from None
        if model_factory is None:
            raise
        message = f"{run_config.own_builder} fails. {format_error(error)}."
        raise InputError(message + _suggest_spelling(run_config, message)) from None


def _list_boundary_configurations(run_config: RunConfig) -> list[dict[str, Value]]:
    """Return changes to the starting configuration that exercise each of the user's overrides."""
    space, configurations = run_config.space, []
    for name in run_config.space_changes:
        # A custom model may fail at some settings, which is what failed trials are for.
        if run_config.own_builder and name not in TRAINING_HYPERPARAMETER_NAMES:
            continue
        network, separator, _ = name.partition(".")
        selection: dict[str, Value] = {NETWORK_PARAMETER: network} if separator and run_config.selects_network else {}
        if name in space.parameters:
            configurations += [selection | {name: value} for value in get_boundary_values(space.parameters[name])]
        elif selection:
            configurations.append(selection)
    return configurations


def _suggest_spelling(run_config: RunConfig, message: str) -> str:
    overrides = run_config.space_changes
    known_names = [
        *TRAINING_HYPERPARAMETER_NAMES,
        *(name for name in run_config.space.parameters if name not in overrides),
    ]
    hints = [suggest_name(name, known_names) for name in overrides if name not in known_names and repr(name) in message]
    return "".join(f" {hint}" for hint in hints if hint.startswith("Did"))
