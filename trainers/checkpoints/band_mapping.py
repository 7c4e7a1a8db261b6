"""Finds which bands of new data correspond to the bands that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.data import Dataset

_RGB = ("red", "green", "blue")


@dataclass(frozen=True)
class BandMapping:
    """The correspondence between the input channels of a source model and those of a target.

    Attributes:
        source_indices: For each target channel, the source channel whose weights it takes, or None.
        source_count: The number of source channels.
    """

    source_indices: tuple[int | None, ...]
    source_count: int

    @property
    def is_identity(self) -> bool:
        return self.source_indices == tuple(range(self.source_count))

    def create_matrix(self) -> np.ndarray:
        """Return the (source channels, target channels) matrix that estimates the source's input from the target's.

        A source channel without a counterpart is the mean of the matched target channels, or of all if none is matched.
        """
        is_match = np.array([[index == row for index in self.source_indices] for row in range(self.source_count)])
        is_averaged = is_match.any(axis=0) | ~is_match.any()
        return np.where(is_match.any(axis=1, keepdims=True), is_match, is_averaged / is_averaged.sum())


def map_bands(source: ModelMetadata, target: Dataset) -> BandMapping:
    """Match the bands of `target` to those of `source`: by meaning, else by band number, else by position."""
    source_meanings = _get_meanings(source, target)
    target_meanings = _get_meanings(target, source)
    indices = [
        source_meanings.index(meaning) if meaning and meaning in source_meanings else None
        for meaning in target_meanings
    ]
    if source.band_count == target.band_count and not any(source_meanings + target_meanings):
        indices = [source.bands.index(band) if band in source.bands else None for band in target.bands]
    # A single band among several is panchromatic, and corresponds to no position.
    if (len(source.bands) == 1) == (len(target.bands) == 1):
        for position, meaning in enumerate(target_meanings):
            candidates = (
                index
                for index, source_meaning in enumerate(source_meanings)
                if index not in indices and not (meaning and source_meaning)
            )
            if indices[position] is None:
                indices[position] = next(candidates, None)
    return BandMapping(tuple(indices), len(source.bands))


def _get_meanings(side: ModelMetadata | Dataset, other: ModelMetadata | Dataset) -> tuple[str, ...]:
    """Return the meaning of each band of `side`. Three undeclared bands are RGB if `other` has all or only those."""
    if side.band_meanings and any(side.band_meanings):
        return side.band_meanings
    declared = set(filter(None, other.band_meanings or ()))
    is_rgb = len(side.bands) == len(_RGB) and declared and (declared >= set(_RGB) or declared <= set(_RGB))
    return _RGB if is_rgb else ("",) * len(side.bands)


def describe_band_mapping(mapping: BandMapping, source: ModelMetadata, target: Dataset) -> str:
    """Return a sentence that says which weights each band of `target` takes from `source` under `mapping`."""
    if mapping.is_identity:
        return f"Bands: all {mapping.source_count} keep their weights, with the normalization of this data."
    source_names, target_names = _format_bands(source), _format_bands(target)
    is_any_matched = any(index is not None for index in mapping.source_indices)
    phrases = [
        f"{name} starts at zero" if index is None else f"{name} takes the weights of {source_names[index]}"
        for name, index in zip(target_names, mapping.source_indices, strict=True)
        if is_any_matched
    ]
    if missing_names := [name for index, name in enumerate(source_names) if index not in mapping.source_indices]:
        receivers = "the matched bands" if is_any_matched else ", ".join(target_names)
        phrases.append(f"the weights of the source's {', '.join(missing_names)} are divided among {receivers}")
    return f"Bands: {'; '.join(phrases)}. The normalization is that of this data."


def _format_bands(side: ModelMetadata | Dataset) -> list[str]:
    meanings = side.band_meanings or ("",) * len(side.bands)
    return [
        f"band {band}" + f" ({meaning})" * bool(meaning) for band, meaning in zip(side.bands, meanings, strict=True)
    ]
