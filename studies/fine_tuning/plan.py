"""Adapts a source to a study's data and configuration, and says what is reused."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from aoa.search_spaces import Value
from aoa.studies.config.resolution import SpaceFactory
from aoa.studies.config.run_config import Origin, RunConfig
from aoa.studies.errors import format_error
from aoa.studies.fine_tuning.seen_scenes import exclude_seen_scenes
from aoa.studies.fine_tuning.source import Source
from aoa.studies.fine_tuning.space import (
    Scale,
    create_fine_tuning_space,
    estimate_scale,
    get_source_downscale,
    select_source_trials,
)
from aoa.studies.search.samplers import WARM_STARTED_SAMPLERS
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers.checkpoints.band_mapping import describe_band_mapping, map_bands
from aoa.trainers.checkpoints.serialization import serialize_checkpoint
from aoa.trainers.checkpoints.weight_transfer import transfer_weights
from aoa.trainers.data import Dataset, DataSource
from aoa.trainers.data.road_width import estimate_road_width
from aoa.trainers.data.summary import format_examples
from aoa.trainers.errors import InputError
from aoa.trainers.models.custom import ModelFactory

_SCALE_TOLERANCE = 1.5  # a larger ratio between the ideal and the actual downscale is reported


@dataclass(frozen=True)
class InitialState:
    """The serialized `weights` from which every trial starts, and the `trials` that warm-start the sampler."""

    weights: bytes
    trials: list[tuple[dict[str, Value], float]]


@dataclass(frozen=True)
class FineTuningPlan:
    """A `source`, the `dataset` without the `excluded_scene_names` that it has seen, and the `scale` between them."""

    source: Source
    dataset: Dataset
    excluded_scene_names: tuple[str, ...]
    scale: Scale

    @classmethod
    def create(
        cls, source: Source, dataset: Dataset, data_source: DataSource, directory: RunDirectory
    ) -> "FineTuningPlan":
        """Return the plan for `dataset` from `data_source`. A run in `directory` keeps its split."""
        source, stored = source.resolve_scenes(dataset, data_source), directory.find_config()
        names: tuple[str, ...] = ()
        if stored and stored.fingerprint == dataset.fingerprint:
            names = stored.init_from.excluded_scene_names if stored.init_from else ()
        elif source.scenes:
            dataset, names = exclude_seen_scenes(dataset, source.scenes)
        # The data's warnings would give these scenes another reason.
        dataset = replace(dataset, dropped_names=tuple(name for name in dataset.dropped_names if name not in names))
        return cls(source, dataset, names, estimate_scale(source, dataset, estimate_road_width(dataset.train)))

    @property
    def origin(self) -> Origin:
        """What run.json stores about the source, before `adapt_source` adds the notes."""
        source = self.source
        return Origin(
            path=str(source.path),
            digest=source.digest,
            has_scenes=source.record.has_scenes,
            has_unknown_scenes=source.record.has_unknown_scenes,
            excluded_scene_names=self.excluded_scene_names,
        )

    @property
    def space_factory(self) -> SpaceFactory:
        return partial(create_fine_tuning_space, self.source, self.scale)

    def adapt_source(self, run_config: RunConfig, model_factory: ModelFactory | None) -> tuple[RunConfig, InitialState]:
        """Return `run_config` with the notes on what is reused, and the state from which its study starts.

        Raises:
            InputError: If the weights do not fit the network, or cannot be converted to the bands of the data.
        """
        metadata = self.source.metadata
        mapping = map_bands(metadata, self.dataset)
        try:
            weights = transfer_weights(self.source.model, mapping, model_factory)
        except Exception as error:
            if model_factory is None and not isinstance(error, InputError):
                raise
            reason = str(error) if isinstance(error, InputError) else f"{format_error(error)}."
            raise InputError(f"Cannot start from {self.source.path}. {reason}") from None
        trials = select_source_trials(self.source, run_config.space)
        notes = [
            f"Weights: all of {metadata.own_builder or metadata.network}, after {metadata.samples:,} samples. "
            "Its architecture is fixed. Its hyperparameters are the start, and its optimizer state is not reused.",
            describe_band_mapping(mapping, metadata, self.dataset),
        ]
        if count := weights.changed_circuit_count:
            notes.append(f"Quantum stem: {count} circuit(s) are new or read other bands, and must be learned again.")
        notes += [self._describe_scale(run_config), self._describe_trials(run_config, len(trials))]
        origin = self.origin.model_copy(update={"notes": (*notes, *self._describe_excluded_scenes())})
        state = InitialState(serialize_checkpoint(weights.tensors, {}), trials)
        return run_config.model_copy(update={"init_from": origin}), state

    def _describe_scale(self, run_config: RunConfig) -> str:
        space, (ideal, evidence) = run_config.space, self.scale
        if evidence is None:
            return "Resolution: assumed unchanged, because the source stores no road width or comparable resolution."
        downscale = 1 if run_config.own_builder else int({**space.fixed, **space.start}["downscale"])
        text = f"Resolution: {evidence}."
        if not run_config.own_builder:
            text += f" Trial 0 has downscale {downscale}, and the source had {get_source_downscale(self.source)}."
        if max(ideal / downscale, downscale / ideal) > _SCALE_TOLERANCE:
            text += (
                f" Objects appear at {ideal / downscale:.2g} times their size in the source, which is not corrected."
            )
        return text

    def _describe_trials(self, run_config: RunConfig, trial_count: int) -> str:
        if not (total_count := len(self.source.record.trials)):
            return "Trials: none are reused, because only a model was read."
        if run_config.sampler not in WARM_STARTED_SAMPLERS:
            return f"Trials: none are reused, because --sampler {run_config.sampler} has no warm start."
        return f"Trials: {trial_count} of {total_count} are within this study's ranges, and warm-start the sampler."

    def _describe_excluded_scenes(self) -> Iterator[str]:
        if names := self.excluded_scene_names:
            yield (
                f"Scenes: {len(names)} that trained or chose the source are dropped from validation and test: "
                f"{format_examples(names)}"
            )
