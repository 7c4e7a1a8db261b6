"""The configuration of a run: everything that makes its trials comparable. It is stored as run.json."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, model_validator

from aoa.search_spaces import AUTO, Choice, Float, Int, SearchSpace, Value, split_network
from aoa.search_spaces.space import get_setting_name
from aoa.trainers.checkpoints.metadata import ModelMetadata, get_migrated_settings
from aoa.trainers.data import Dataset, DataSource
from aoa.trainers.hyperparameters import split_parameters

RUN_FORMAT = 2
TRAINING_TO_SUBSET_PIXEL_RATIO = 8  # so that scoring the validation subset costs about 4% of a trial
_PARAMETER_TYPES = {parameter_type.__name__: parameter_type for parameter_type in (Choice, Float, Int)}

CostUnit = Literal["samples", "flops", "seconds"]


def _serialize_space(space: SearchSpace) -> dict[str, Any]:
    # A list, because the order of the parameters is part of what a seed reproduces.
    parameters = [
        {"name": name, "kind": type(parameter).__name__, **asdict(parameter)}
        for name, parameter in space.parameters.items()
    ]
    values: dict[str, Any] = {"fixed": dict(space.fixed), "advised": dict(space.recommended)}
    if space.portfolio:
        values["portfolio"] = list(map(dict, space.portfolio))
    return {"summary": space.summary, "parameters": parameters, **values, "crop": space.crop}


def _deserialize_space(stored: Any) -> SearchSpace:
    if isinstance(stored, SearchSpace):
        return stored
    parameters = {}
    for entry in stored["parameters"]:
        fields: Any = {key: tuple(value) if key == "choices" else value for key, value in entry.items()}
        name, kind = fields.pop("name"), fields.pop("kind")
        parameters[name] = _PARAMETER_TYPES[kind](**fields)
    recommended, portfolio = stored.get("advised", {}), tuple(stored.get("portfolio", ()))
    return SearchSpace(stored["summary"], parameters, stored["fixed"], stored["crop"], recommended, portfolio)


class Origin(BaseModel):
    """The source that a fine-tuned run started from. The field names are stored keys."""

    model_config = ConfigDict(frozen=True)

    path: str  # where it was last seen
    digest: str  # of its model and trials
    has_scenes: bool  # whether its copy has signatures of the scenes that trained it
    has_unknown_scenes: bool  # whether it, or a model that it was fine-tuned from, lacks them
    excluded_scene_names: tuple[str, ...] = ()  # those of them that were dropped from validation and test
    notes: tuple[str, ...] = ()  # what was reused, as sentences

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons why the scores of the fine-tuned model may be too high."""
        warning = (
            f"{self.path} has no complete record of the scenes that trained it. If the validation or test data "
            "includes such scenes, the scores are too high. A model file without its run directory has no such record."
        )
        return (warning,) * self.has_unknown_scenes


class RunConfig(BaseModel):
    """The field names are stored keys. Those with a default are absent from format 1, whose behavior they give."""

    model_config = ConfigDict(frozen=True)

    format: int = RUN_FORMAT
    study: str
    own_builder: str | None  # the name of a custom model factory
    quantum: bool
    compact: bool
    space: Annotated[SearchSpace, PlainValidator(_deserialize_space), PlainSerializer(_serialize_space)]
    space_changes: dict[str, Any]
    fingerprint: str
    training_pixels: int
    sampler: str
    seed: int
    prune: bool
    adapt: bool = False
    init_from: Origin | None = None
    road_width: float | None = None  # in the training masks, in pixels

    # With "flops", costs are in samples of the starting configuration, and another one pays by its relative FLOPs.
    cost_unit: CostUnit = "samples"
    samples: int  # the cost of a trial; only an estimate if the unit is "seconds"
    trial_seconds: float = 0.0
    reference_sample_seconds: float = 0.0  # the starting configuration's estimated time per sample on a CPU
    subset_pixels: int | None = None
    final_validation_pixels: int | None = None  # the limit on what scores a final model; None for the whole split

    # These may change from one command to the next.
    source: DataSource | None  # None for arrays
    trials: int | None
    timeout: float | None
    final_samples: int | None
    storage: str | None  # without its password
    study_name: str

    @model_validator(mode="before")
    @classmethod
    def _migrate_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Fix the network's revision in a format-1 space, so that resumed and new trials fit the stored ones."""
        if not (
            settings := get_migrated_settings(values.get("format"), values.get("study"), values.get("own_builder"))
        ):
            return values
        space = values["space"] | {"fixed": values["space"]["fixed"] | settings}
        return values | {"format": RUN_FORMAT, "space": space}

    @property
    def label(self) -> str:
        return self.study + "+quantum" * self.quantum

    @property
    def synthetic(self) -> bool:
        return self.source is not None and self.source.synthetic

    @property
    def selects_network(self) -> bool:
        """Whether the network is a search parameter."""
        return self.study == AUTO and self.own_builder is None

    @property
    def searches_crop_size(self) -> bool:
        return any(get_setting_name(name) == "crop_size" for name in self.space.parameters)

    @property
    def starting_values(self) -> dict[str, Value]:
        """The fixed and searched values of the starting configuration."""
        return {**self.space.fixed, **self.space.initial_trials[-1]}

    @property
    def starting_crop_size(self) -> int:
        values = split_network(self.starting_values)[1] if self.selects_network else self.starting_values
        return int(values.get("crop_size", self.space.crop))

    @property
    def trial_cost(self) -> float:
        """The cost of one Optuna trial, in `cost_unit`."""
        return self.trial_seconds if self.cost_unit == "seconds" else self.samples

    @property
    def subset_pixel_count(self) -> int:
        """The size of the validation subset."""
        return self.subset_pixels or self.samples * self.space.crop**2 // TRAINING_TO_SUBSET_PIXEL_RATIO

    @property
    def data_name(self) -> str:
        if self.source is None:
            return "arrays"
        return "synthetic scenes" if self.source.synthetic else str(self.source.data or self.source.images)

    def format_cost(self, cost: float) -> str:
        """Return `cost` with its unit."""
        if self.cost_unit == "seconds":
            return f"{cost:,.{0 if cost >= 100 else 1}f} s"
        return f"{cost:,.0f} samples" + " of the starting configuration" * (self.cost_unit == "flops")

    def get_identity(self) -> dict[str, Any]:
        """Return what all trials of a run must share, by option name. Its text is hashed into stored study names."""
        cost = self.samples if self.cost_unit == "samples" else f"automatic ({self.trial_cost} {self.cost_unit})"
        options = {
            "study": self.study,
            "model": self.own_builder,
            "quantum": self.quantum,
            "data": self.fingerprint,
            "samples": cost,
            "crop": self.space.crop,
            "sampler": self.sampler,
            "seed": self.seed,
            "prune": self.prune,
            **({"adapt": True} if self.adapt else {}),
            **({"init_from": f"the model {self.init_from.digest}"} if self.init_from else {}),
        }
        parameters = {
            **{name: f"fixed at {value}" for name, value in self.space.fixed.items() if name != "quantum"},
            **{name: f"{parameter}, from {parameter.start}" for name, parameter in self.space.parameters.items()},
        }
        # A custom model's parameter may be named like an option.
        return options | {f"space.{name}" if name in options else name: text for name, text in parameters.items()}

    def compute_digest(self) -> str:
        """Return a short hash of `get_identity`."""
        return hashlib.sha256(json.dumps(self.get_identity(), sort_keys=True).encode()).hexdigest()[:8]

    def describe_differences(self, stored: "RunConfig") -> list[str]:
        """Return a phrase for each difference from `stored` that prevents resuming it."""
        old, new = stored.get_identity(), self.get_identity()
        return [
            f"the data differs (it was {stored.data_name}; pixels, bands, roads or splits are not the same now)"
            if key == "data"
            else f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in {**old, **new}
            if old.get(key) != new.get(key)
        ]


def create_metadata(
    run_config: RunConfig, dataset: Dataset, values: Mapping[str, Value], trial: int = 0
) -> ModelMetadata:
    """Return the metadata of an untrained model with the searched and fixed `values` of trial number `trial`."""
    network, parameters = split_network(values) if run_config.selects_network else (run_config.study, dict(values))
    return ModelMetadata(
        network=network,
        own_builder=run_config.own_builder,
        parameters=parameters,
        bands=dataset.bands,
        band_count=dataset.band_count,
        dtype=dataset.train.pixels.dtype.name,
        band_meanings=dataset.band_meanings,
        ground_resolution=dataset.ground_resolution,
        road_width=run_config.road_width,
        mean=dataset.mean,
        std=dataset.std,
        crop=split_parameters(parameters)[0].crop_size or run_config.space.crop,
        trial=trial,
    )
