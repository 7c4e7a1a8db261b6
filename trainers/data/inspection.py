"""Inspection of all image headers and masks, which finds errors and decides how to decode before decoding starts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_high
from typing import TYPE_CHECKING

from aoa.trainers.data.masks.ambiguity import find_ambiguities, has_centerline_masks
from aoa.trainers.data.masks.conventions import MaskConventions
from aoa.trainers.data.masks.line_buffer import LineBuffer
from aoa.trainers.data.parallel import ProgressCallback, run_parallel
from aoa.trainers.data.rasters import Pair, open_raster
from aoa.trainers.data.rasters.bands import match_band_meanings
from aoa.trainers.data.scene_reader import SceneInspection, inspect_scene
from aoa.trainers.data.source import DataSource
from aoa.trainers.errors import InputError

if TYPE_CHECKING:
    from aoa.trainers.data.vectors.assignment import VectorLabels

MAX_ALPHA_SAMPLES = 32  # files whose last band is decoded to tell alpha from imagery


@dataclass(frozen=True)
class DatasetInspection:
    """The scenes that can be decoded, and the properties that they share after decoding."""

    scenes: list[SceneInspection]
    bands: tuple[int, ...]
    band_count: int | None  # of the files, if they agree
    dtype: str
    ground_resolution: float | None
    band_meanings: tuple[str, ...] | None
    corrections: list[str]  # one sentence for each file or rule that is not read literally
    road_width: float | None  # the meters to which centerlines are widened, if there are any
    vector_labels: "VectorLabels | None"


def inspect_pairs(
    pairs: Sequence[Pair], source: DataSource, progress: ProgressCallback | None, errors: list[str]
) -> DatasetInspection:
    """Inspect each pair, and then decide for the whole data set how to decode them.

    Args:
        pairs: The images and their masks.
        source: The decoding options.
        progress: Receives the number of inspected pairs.
        errors: Receives a message for each problem. The result is usable only if none is added.
    """
    scenes = run_parallel(lambda pair: inspect_scene(pair, source), pairs, "Checking files", progress, errors)
    corrections: list[str] = []
    road_width = vector_labels = None
    if masks := [scene.mask for scene in scenes if scene.mask]:
        conventions = MaskConventions([scene.pair for scene in scenes], masks, source.road_values)
        corrections = conventions.corrections
        inspected_pairs = [(scene.pair, mask) for scene, mask in zip(scenes, conventions.masks, strict=True)]
        scenes = [replace(scene, mask=mask) for scene, mask in zip(scenes, conventions.masks, strict=True)]
        errors += find_ambiguities(inspected_pairs, source.road_values)
        if (width := source.road_width) and has_centerline_masks(inspected_pairs):
            road_width = width
            scenes = run_parallel(lambda scene: _widen_mask(scene, width), scenes, "Widening masks", None, errors)
    had_alpha_tag = any(scene.has_alpha for scene in scenes)
    scenes = _resolve_alpha(_resolve_orientation(scenes), errors)

    layouts = Counter((scene.band_count, scene.dtype) for scene in scenes)
    band_count, dtype = max(layouts, key=layouts.__getitem__, default=(1, "uint8"))
    bands = source.bands or tuple(range(1, band_count + 1))
    band_meanings = source.band_meanings or _choose_band_meanings(scenes, bands)
    resolutions = [value for scene in scenes if scene.footprint and (value := scene.footprint.ground_resolution)]
    ground_resolution = source.ground_resolution or (median_high(resolutions) if resolutions else None)

    def conform_scene(scene: SceneInspection) -> SceneInspection:
        if scene.dtype != dtype:
            raise InputError(f"{scene.image_name} has {scene.dtype} pixels, but other images have {dtype}. Convert it.")
        if scene.band_count != band_count and source.bands is None:
            raise InputError(
                f"{scene.image_name} has {scene.band_count} band(s), but other images have {band_count}. "
                "Convert it, or select bands that all images have with --bands."
            )
        scene_bands = match_band_meanings(scene.image_name, scene.band_meanings, bands, band_meanings)
        return replace(scene, bands=scene_bands).align_grids(ground_resolution)

    scenes = run_parallel(conform_scene, scenes, "Aligning masks", None, errors)
    if scenes and not masks:
        from aoa.trainers.data.vectors.assignment import VectorLabels

        vector_labels = VectorLabels(source)
        scenes = vector_labels.assign_features(scenes, progress, errors)
        road_width = vector_labels.road_width
    corrections += [text for scene in scenes for text in scene.list_corrections(bands)]
    if had_alpha_tag:
        role = "alpha" if any(scene.has_alpha for scene in scenes) else "imagery"
        corrections.append(f"The band that is tagged as alpha is {role} in every image.")
    shared_band_count = band_count if len(layouts) == 1 else None
    return DatasetInspection(
        scenes,
        bands,
        shared_band_count,
        dtype,
        ground_resolution,
        band_meanings,
        corrections,
        road_width,
        vector_labels,
    )


def _widen_mask(scene: SceneInspection, road_width: float) -> SceneInspection:
    """Widen the centerlines on the mask's own grid, where warping has neither broken nor thickened them."""
    footprint = scene.mask_footprint or scene.footprint
    if footprint and scene.footprint and not footprint.crs:
        footprint = replace(footprint, crs=scene.footprint.crs)
    if (line_buffer := LineBuffer.create(footprint, road_width)) is None:
        raise InputError(
            f"{scene.image_name} has no georeference with known units, so its mask cannot be widened to --road-width "
            f"{road_width:g} meters. Add a world file and a .prj file."
        )
    assert scene.mask
    return replace(scene, mask=replace(scene.mask, line_buffer=line_buffer))


def _resolve_orientation(scenes: list[SceneInspection]) -> list[SceneInspection]:
    """Keep images as stored if the sizes show that masks without an EXIF tag were drawn on the stored pixels."""
    affected = [scene for scene in scenes if scene.orientation != 1 and not scene.is_mask_tagged]
    conclusive = [scene for scene in affected if scene.orientation > 4 and scene.shape[0] != scene.shape[1]]
    if not conclusive or any(scene.orient_image for scene in conclusive):
        return scenes
    names = {scene.image_name for scene in affected}
    return [replace(scene, orient_image=False) if scene.image_name in names else scene for scene in scenes]


def _resolve_alpha(scenes: list[SceneInspection], errors: list[str]) -> list[SceneInspection]:
    """Decide whether the bands that are tagged as alpha are alpha or imagery."""

    def compute_score(scene: SceneInspection) -> int:
        with open_raster(scene.pair.image) as image:
            return image.compute_alpha_score()

    tagged = [scene for scene in scenes if scene.has_alpha]
    sample = tagged[:: max(1, -(-len(tagged) // MAX_ALPHA_SAMPLES))]
    if sum(run_parallel(compute_score, sample, "Checking bands", None, errors)) >= 0:
        return scenes
    return [replace(scene, has_alpha=False, band_count=scene.band_count + scene.has_alpha) for scene in scenes]


def _choose_band_meanings(scenes: list[SceneInspection], bands: tuple[int, ...]) -> tuple[str, ...] | None:
    """Return the meanings of `bands` in the most common declaration. A tie goes to red, green, blue."""
    counts = Counter(
        tuple(scene.band_meanings[band - 1] for band in bands)
        for scene in scenes
        if len(scene.band_meanings) >= max(bands)
    )
    declared = [meanings for meanings in counts if any(meanings)]
    return max(declared, key=lambda meanings: (counts[meanings], meanings[0] == "red"), default=None)
