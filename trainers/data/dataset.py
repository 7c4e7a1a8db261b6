"""Decoded scenes, packed so that a batch of crops is one gather and workers can share one copy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from aoa.trainers.data.overlap.extents import Extents
from aoa.trainers.data.splits import StoredSplit

BACKGROUND, ROAD, NO_DATA = 0, 1, 2
MAX_ROAD_FRACTION = 2 / 3  # above it, the labels are more likely inverted, or include other classes


def find_image_pixels(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return where `image` (H, W, C) has data. It is 0 elsewhere, and `labels` also has NO_DATA where unlabeled.

    A network must see the imagery of unlabeled pixels, since a blank border around each road would reveal the label.
    """
    has_data = labels != NO_DATA
    if not has_data.all():
        for band in range(image.shape[2]):
            has_data |= image[..., band] != 0
    return has_data


@dataclass(frozen=True, eq=False)
class Scenes:
    """The scenes of one split, concatenated in row-major order in arrays that may be memory maps.

    Attributes:
        names: The name of each scene.
        shapes: (scenes, 2) int64 heights and widths.
        pixels: (pixels, bands) uint8, uint16 or float32.
        labels: (pixels,) uint8 `BACKGROUND`, `ROAD` or `NO_DATA`.
        valid_counts: (scenes,) int64 numbers of pixels that have data.
        road_counts: (scenes,) int64 numbers of road pixels.
        digests: The SHA-256 of each scene's pixels.
        extents: The scenes' outlines, if any is georeferenced.
        centerlines: For vector labels, each scene's lines as (vertices, 2), with a row of NaN after each line, or
            None if it has polygons. Empty for raster masks.
    """

    names: tuple[str, ...]
    shapes: np.ndarray
    pixels: np.ndarray
    labels: np.ndarray
    valid_counts: np.ndarray
    road_counts: np.ndarray
    digests: tuple[str, ...] = ()
    extents: Extents | None = None
    centerlines: tuple[np.ndarray | None, ...] = ()
    # The pickle reduction by which another process maps the same files. `dataclasses.replace` resets it.
    reopen: tuple[Any, ...] | None = field(default=None, init=False, repr=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.reopen or super().__reduce_ex__(protocol)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index of each scene's first pixel, followed by the total pixel count."""
        return np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])

    def get_extents(self) -> Extents:
        """Return the scenes' outlines, with an unknown location for those that have no georeference."""
        return self.extents or Extents.create_unknown(self.shapes)

    def get_centerlines(self, index: int) -> list[np.ndarray] | None:
        """Return the labeled lines of scene `index`, or None if its labels are a raster mask or include polygons.

        Each line is (vertices, 2) x and y in pixels from the scene's top left corner, and is clipped to the scene.
        """
        if not self.centerlines or (vertices := self.centerlines[index]) is None:
            return None
        ends = np.flatnonzero(np.isnan(vertices[:, 0])) + 1
        return [line[:-1] for line in np.split(np.array(vertices), ends)[:-1]]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the image (height, width, bands) and the labels (height, width) of scene `index`."""
        pixel_range = slice(self.offsets[index], self.offsets[index + 1])
        height, width = self.shapes[index]
        return self.pixels[pixel_range].reshape(height, width, -1), self.labels[pixel_range].reshape(height, width)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self[index] for index in range(len(self)))


class SplitOverlap(NamedTuple):
    """A held-out `scene` of `split` that shares ground or content with `other_scene` of `other_split`."""

    scene: str
    split: str
    other_scene: str
    other_split: str


class SkippedFile(NamedTuple):
    """A file or hidden directory at `path` that is not read, and the `reason`."""

    path: Path
    reason: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """The three splits of a data set, and how they were read.

    Attributes:
        train: The training split.
        val: The validation split.
        test: The test split, which may be empty.
        bands: The band numbers that were read, from 1.
        mean: Per band, over the training pixels that have data.
        std: The standard deviation of the same pixels.
        fingerprint: A hash of the decoded content and the split. Moving the files does not change it.
        band_count: The number of bands in the files, if all agree.
        ground_resolution: Meters per pixel, if the images are georeferenced.
        band_meanings: The declared meaning of each of `bands`, or "" for an undeclared band.
        has_unlabeled_imagery: Whether a training pixel may have imagery but the label `NO_DATA`.
        split: The assignment of scenes to splits, in the form that a run stores.
        split_overlaps: The leaks between splits that the user gave or that a run stored.
        dropped_names: The scenes that are in no split, because they straddle two.
        skipped_files: The files that were found and not read.
        corrections: How the decoding of this data differs from that of format-1 runs.
        road_width: The meters to which centerlines were widened, if the labels have any.
        label_notes: Lines for the user on how vector labels and `road_width` were applied.
        reload: Loads the same data with the keyword argument `split`. It is not pickled.
    """

    train: Scenes
    val: Scenes
    test: Scenes
    bands: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fingerprint: str
    band_count: int | None = None
    ground_resolution: float | None = None
    band_meanings: tuple[str, ...] | None = None
    has_unlabeled_imagery: bool = False
    split: StoredSplit = field(default=StoredSplit(""), repr=False)
    split_overlaps: tuple[SplitOverlap, ...] = ()
    dropped_names: tuple[str, ...] = ()
    skipped_files: tuple[SkippedFile, ...] = ()
    corrections: tuple[str, ...] = ()
    road_width: float | None = None
    label_notes: tuple[str, ...] = ()
    reload: Callable[..., "Dataset"] | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reload": None}

    def get_splits(self) -> dict[str, Scenes]:
        """Return the splits by name."""
        return {"train": self.train, "val": self.val, "test": self.test}
