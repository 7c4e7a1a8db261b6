"""Reading one image and its mask on a common pixel grid."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from aoa.trainers.data.dataset import NO_DATA, ROAD
from aoa.trainers.data.masks.encoding import MaskInspection, detect_mask_format, inspect_mask, read_labels
from aoa.trainers.data.masks.warping import UNCOVERED, Warp
from aoa.trainers.data.rasters import Footprint, Pair, Raster, match_bands, open_raster, resample_strips
from aoa.trainers.data.rasters.base import Strip, split_into_strips
from aoa.trainers.data.rasters.imagery import check_bands, count_image_bands, get_pixel_type, read_strips
from aoa.trainers.data.rasters.resampling import compute_resampled_shape
from aoa.trainers.data.source import DataSource
from aoa.trainers.data.vectors import is_vector_path
from aoa.trainers.errors import InputError

if TYPE_CHECKING:
    from aoa.trainers.data.vectors.features import SceneFeatures


@dataclass(frozen=True)
class SceneInspection:
    """The properties of one pair, and the parameters for decoding it."""

    pair: Pair
    image_name: str
    shape: tuple[int, int]  # of the decoded scene
    footprint: Footprint | None  # of the decoded scene
    band_count: int  # without alpha
    band_meanings: tuple[str, ...]
    has_alpha: bool
    dtype: str
    orientation: int  # the image's EXIF orientation
    mask: MaskInspection | None = None  # None for vector labels
    mask_footprint: Footprint | None = None  # None if the mask lies on the grid of the image file
    is_mask_tagged: bool = False  # with an EXIF orientation
    orient_image: bool = True
    orient_mask: bool = True
    features: "SceneFeatures | None" = None  # the vector labels
    bands: tuple[int, ...] = ()
    is_resampled: bool = False
    has_road: bool = False

    def align_grids(self, ground_resolution: float | None) -> "SceneInspection":
        """Return this scene at `ground_resolution`, with `has_road` set.

        Raises:
            InputError: If the mask does not overlap the image.
        """
        scene = replace(self, has_road=bool(self.mask and self.mask.road_classes))
        if self.footprint and (shape := compute_resampled_shape(self.image_name, self.footprint, ground_resolution)):
            mask_footprint, footprint = self.mask_footprint or self.footprint, self.footprint.resize_grid(shape)
            scene = replace(scene, shape=shape, footprint=footprint, mask_footprint=mask_footprint, is_resampled=True)
        if not (self.mask and scene.mask_footprint and scene.footprint):
            return scene
        overlaps = False
        with open_raster(self.pair.mask, apply_orientation=self.orient_mask) as raster:
            for rows in split_into_strips(scene.shape):
                labels = Warp(scene.mask_footprint, scene.footprint).read_labels(raster, rows, self.mask)
                if (labels == ROAD).any():
                    return scene
                overlaps |= bool((labels != UNCOVERED).any())
        if not overlaps:
            raise InputError(
                f"The mask {self.mask.name} ({scene.mask_footprint.format_extent()}) does not overlap its image "
                f"{self.image_name} ({scene.footprint.format_extent()}). Check the CRS and transform of both."
            )
        return replace(scene, has_road=False)

    def read_image_strips(self) -> Generator[Strip, None, None]:
        """Yield the rows, planes and valid pixels of each strip of the decoded image."""
        with open_raster(self.pair.image, apply_orientation=self.orient_image) as image:
            image.alpha_band = image.band_count if self.has_alpha else None
            yield from resample_strips(read_strips(image, self.bands), image.shape, self.shape)

    @contextmanager
    def open_labels(self) -> Iterator[Callable[[slice], np.ndarray]]:
        """Provide a function that returns the labels in a range of rows of the decoded scene."""
        if (mask := self.mask) is None:
            assert self.features
            yield self.features.rasterize_rows
            return
        with open_raster(self.pair.mask, apply_orientation=self.orient_mask) as raster:
            if self.mask_footprint and self.footprint:
                warp = Warp(self.mask_footprint, self.footprint)
                yield lambda rows: np.minimum(warp.read_labels(raster, rows, mask), NO_DATA)
            else:
                yield lambda rows: read_labels(raster, rows, mask)

    def list_corrections(self, bands: tuple[int, ...]) -> list[str]:
        """Return a sentence for each way in which decoding departs from the stored pixels and the numbers `bands`."""
        mask_name = self.mask and self.mask.name
        corrections = {
            f"{self.image_name} is oriented by its EXIF tag.": self.orientation != 1 and self.orient_image,
            f"{mask_name} is oriented by its EXIF tag.": self.is_mask_tagged and self.orient_mask,
            f"{self.image_name} is resampled to {self.shape[1]} x {self.shape[0]} pixels.": self.is_resampled,
            f"{mask_name} is warped onto the grid of its image.": self.mask_footprint and not self.is_resampled,
            f"{self.image_name} is read in the band order {','.join(map(str, self.bands))}.": self.bands != bands,
        }
        return [text for text, applies in corrections.items() if applies]


def inspect_scene(pair: Pair, source: DataSource) -> SceneInspection:
    """Inspect the image header and the mask of `pair` under the options of `source`, regardless of other pairs."""
    if is_vector_path(pair.mask):
        with open_raster(pair.image) as image:
            if not (image.footprint and image.footprint.is_exact):
                cause = (
                    "only an approximate georeference (RPCs or control points)"
                    if image.footprint
                    else "no georeference"
                )
                raise InputError(
                    f"{image.name} has {cause}, so the vector labels {pair.mask} cannot be located on it. Use an "
                    "orthorectified GeoTIFF or an image with a world file, or raster masks."
                )
            return _inspect_image(pair, image, source)
    with open_raster(pair.image) as image, open_raster(pair.mask) as mask:
        orient_image = True
        # A georeferenced image stays as stored, and so does a mask that copied its tag.
        orient_mask = not (image.footprint and image.declared_orientation == mask.orientation)
        shape, mask_footprint = image.shape, None
        if image.footprint and mask.footprint and image.footprint.is_exact and mask.footprint.is_exact:
            mask_footprint = None if Warp(mask.footprint, image.footprint).is_identity() else mask.footprint
        elif image.shape != mask.shape:
            if image.shape != mask.shape[::-1] or max(image.orientation, mask.orientation) <= 4:
                raise InputError(_format_size_mismatch(image, mask))
            if mask.orientation > 4:
                orient_mask = False
            else:
                orient_image, shape = False, mask.shape
        return replace(
            _inspect_image(pair, image, source),
            shape=shape,
            mask=inspect_mask(mask, detect_mask_format(mask, source), source.road_values),
            mask_footprint=mask_footprint,
            is_mask_tagged=mask.orientation != 1,
            orient_image=orient_image,
            orient_mask=orient_mask,
        )


def _inspect_image(pair: Pair, image: Raster, source: DataSource) -> SceneInspection:
    image.check_truncation()
    check_bands(image, match_bands(image, source.bands, source.band_meanings) if source.bands else (1,))
    image.alpha_band = image.band_count if image.has_alpha_tag else None  # until the data set decides
    return SceneInspection(
        pair,
        image.name,
        image.shape,
        image.footprint,
        band_count=count_image_bands(image),
        band_meanings=image.band_meanings,
        has_alpha=image.has_alpha_tag,
        dtype=get_pixel_type(image),
        orientation=image.orientation,
    )


def _format_size_mismatch(image: Raster, mask: Raster) -> str:
    hint = " Arrays must have their bands last." * ((image.shape[1], image.band_count) == mask.shape)
    return (
        f"{image.name} is {image.shape[1]} x {image.shape[0]} pixels, "
        f"but its mask {mask.name} is {mask.shape[1]} x {mask.shape[0]}.{hint}"
    )
