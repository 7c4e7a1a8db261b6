"""Reads each label file once, gives each scene its features, and reports labels that do not fit the imagery."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import rasterio
import shapely

from aoa.trainers.data.dataset import MAX_ROAD_FRACTION
from aoa.trainers.data.parallel import ProgressCallback, run_parallel
from aoa.trainers.data.rasters.base import split_into_strips
from aoa.trainers.data.rasters.footprint import format_extent
from aoa.trainers.data.scene_reader import SceneInspection
from aoa.trainers.data.source import DEFAULT_ROAD_WIDTH, DataSource
from aoa.trainers.data.summary import format_examples
from aoa.trainers.data.vectors.features import SceneFeatures, SceneWindow
from aoa.trainers.data.vectors.layers import Layer, MissingFieldError, open_layers
from aoa.trainers.errors import InputError

MIN_COVERED_FRACTION = 0.5  # of a scene, by the extent of a label file that all scenes share


@dataclass
class VectorLabels:
    """Assigns features to scenes under the options of `source`, and collects what the user should know about them.

    Attributes:
        source: The decoding options.
        layers: Those that were read.
        skipped_names: The scenes that lie outside the extent of their label file.
    """

    source: DataSource
    layers: list[Layer] = field(default_factory=list)
    skipped_names: list[str] = field(default_factory=list)
    _part_counts: Counter[int] = field(default_factory=Counter)  # by dimension
    _partly_covered_names: list[str] = field(default_factory=list)

    @property
    def road_width(self) -> float | None:
        """The width of the lines in meters, or None if there are none."""
        return (self.source.road_width or DEFAULT_ROAD_WIDTH) if self._part_counts[1] else None

    def assign_features(
        self, scenes: Sequence[SceneInspection], progress: ProgressCallback | None, errors: list[str]
    ) -> list[SceneInspection]:
        """Return the labeled ones of `scenes` with their `features`, and add a message to `errors` for each problem."""
        groups = defaultdict(list)
        for scene in scenes:
            groups[scene.pair.mask].append(scene)
        # One thread, because the filter for GDAL's warnings is global.
        results = run_parallel(self._assign_file, list(groups.values()), "Reading labels", progress, errors, threads=1)
        labeled = {scene.pair: scene for group in results for scene in group}
        if not errors and not any(scene.has_road for scene in labeled.values()):
            errors.append(self._describe_missing_roads(scenes))
        return [labeled[scene.pair] for scene in scenes if scene.pair in labeled]

    def check_road_fraction(self, road_count: int, valid_count: int) -> None:
        """Raise `InputError` if unfiltered polygons cover most pixels, as those of a land cover map do."""
        if self.source.label_filter is None and self._part_counts[2] and road_count > MAX_ROAD_FRACTION * valid_count:
            raise InputError(
                f"The features of {self.layers[0].path} cover {road_count / valid_count:.0%} of the imagery, so they "
                f"are not all roads. Select the roads with --label-filter. {self.layers[0].describe_fields()}"
            )

    def list_notes(self, scenes: Sequence[SceneInspection]) -> list[str]:
        """Return lines on how the labels of `scenes`, the result of `assign_features`, were read."""
        origins = list(
            dict.fromkeys(layer.path.name + f" (layer {layer.name})" * layer.is_geopackage for layer in self.layers)
        )
        point_count, line_count, polygon_count = (self._part_counts[dimension] for dimension in range(3))
        note = f"Labels: {line_count:,} line(s) and {polygon_count:,} polygon(s) from {format_examples(origins)}."
        notes = [note + f" Ignored {point_count:,} point(s)." * bool(point_count)]
        if names := [layer.path.name for layer in self.layers if layer.crs is None]:
            notes.append(f"No CRS is declared in {format_examples(names)}, so that of the imagery is assumed.")
        if names := [scene.pair.name for scene in scenes if not scene.has_road]:
            notes.append(
                f"{len(names)} scene(s) have no road feature, and are all background: {format_examples(names)}"
            )
        if names := self._partly_covered_names:
            notes.append(
                f"Warning: the labels' extent covers under {MIN_COVERED_FRACTION:.0%} of {format_examples(names)}. "
                "The remainder is background. If it is unlabeled, crop the imagery."
            )
        return notes

    def _assign_file(self, scenes: list[SceneInspection]) -> list[SceneInspection]:
        path = scenes[0].pair.mask
        assert isinstance(path, Path)
        with rasterio.Env():
            layers = open_layers(path, self.source.label_filter)
            located = [(layer, [self._locate_scene(scene, layer) for scene in scenes]) for layer in layers]
            trees = self._read_layers(located)
            results = [self._assign_scene(scene, index, located, trees) for index, scene in enumerate(scenes)]
        if not any(results):
            layer, scene = layers[0], scenes[0]
            assert scene.footprint
            raise InputError(
                f"The labels {path} ({format_extent(layer.bounds, layer.crs)}) do not overlap the imagery, such as "
                f"{scene.image_name} ({scene.footprint.format_extent()}). Check the CRS and the axis order of both."
            )
        return [scene for scene in results if scene]

    def _locate_scene(self, scene: SceneInspection, layer: Layer) -> SceneWindow:
        assert scene.footprint
        return SceneWindow.create(scene.footprint, layer.crs, self.source.road_width or DEFAULT_ROAD_WIDTH)

    def _read_layers(self, located: list[tuple[Layer, list[SceneWindow]]]) -> dict[Layer, shapely.STRtree]:
        """Index the features on the scenes, of each layer that has the fields of --label-filter."""
        trees, field_errors = {}, []
        for layer, windows in located:
            if not (boxes := [shapely.box(*box) for window in windows for box in window.boxes]):
                continue
            try:
                parts = layer.read_parts(shapely.union_all(boxes), self.source.label_filter)
            except MissingFieldError as error:
                field_errors.append(error)
                continue
            trees[layer] = shapely.STRtree(parts)
            self._part_counts.update(shapely.get_dimensions(parts).tolist())
            if len(parts) or len(located) == 1:
                self.layers.append(layer)
        if field_errors and not trees:
            raise field_errors[0]
        return trees

    def _assign_scene(
        self,
        scene: SceneInspection,
        index: int,
        located: list[tuple[Layer, list[SceneWindow]]],
        trees: dict[Layer, shapely.STRtree],
    ) -> SceneInspection | None:
        """Return `scene`, which is number `index` of each list in `located`, or None if it is unlabeled."""
        windows = {layer: layer_windows[index] for layer, layer_windows in located if layer in trees}
        line_buffer = next((window.line_buffer for window in windows.values() if window.line_buffer), None)
        parts = [window.project_parts(trees[layer]) for layer, window in windows.items()]
        features = SceneFeatures(parts, scene.shape[1], line_buffer)
        if len(features.lines) and line_buffer is None:
            raise InputError(
                f"Neither {scene.image_name} nor its labels have a CRS with known units, so lines cannot be buffered "
                "to --road-width meters. Assign the CRS to the image."
            )
        has_road = any(features.rasterize_rows(rows).any() for rows in split_into_strips(scene.shape))
        coverages = [_measure_coverage(layer, window) for layer, window in windows.items()]
        coverage = max((value for value in coverages if value is not None), default=None)
        if located and coverage is None and not has_road:
            self.skipped_names.append(scene.pair.name)
            return None
        if coverage is not None and coverage < MIN_COVERED_FRACTION and len(located[0][1]) > 1:
            self._partly_covered_names.append(scene.pair.name)
        return replace(scene, features=features, has_road=has_road)

    def _describe_missing_roads(self, scenes: Sequence[SceneInspection]) -> str:
        paths = format_examples(list(dict.fromkeys(str(scene.pair.mask) for scene in scenes)))
        points = f" It has {self._part_counts[0]} point(s), which are no roads." * bool(self._part_counts[0])
        if self.source.label_filter is None:
            return f"No line or polygon of {paths} overlaps the imagery.{points} Check the labels and the CRS of both."
        layers = self.layers or open_layers(Path(str(scenes[0].pair.mask)), self.source.label_filter)
        fields = "".join(f" {layer.describe_fields()}" for layer in layers[: 3 if not self.layers else 1])
        return (
            f'--label-filter "{self.source.label_filter}" matches no line or polygon of {paths} on the imagery.'
            f"{points}{fields}"
        )


def _measure_coverage(layer: Layer, window: SceneWindow) -> float | None:
    """Return the fraction of the scene in `window` that the extent of `layer` covers, or None if they are disjoint."""
    boxes = np.reshape(window.boxes, (-1, 4))
    sizes = np.minimum(boxes[:, 2:], layer.bounds[2:]) - np.maximum(boxes[:, :2], layer.bounds[:2])
    if not (sizes >= 0).all(axis=1).any():
        return None
    return float(sizes.clip(0).prod(axis=1).sum() / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum())
