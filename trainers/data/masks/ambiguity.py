"""Detection of masks whose meaning cannot be inferred, so that the user must state it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aoa.trainers.data.dataset import BACKGROUND, ROAD
from aoa.trainers.data.masks.conventions import BINARY_ROAD_VALUES
from aoa.trainers.data.masks.encoding import MaskInspection, read_labels
from aoa.trainers.data.masks.values import format_value
from aoa.trainers.data.rasters import Pair, open_raster
from aoa.trainers.data.road_width import MAX_CENTERLINE_WIDTH

MAX_VALUES_SHOWN = 32
MAX_NAMES_SHOWN = 5
MAX_MEASURED_MASKS = 16
MAX_ROAD_SHARE = 2 / 3  # above it, a mask may be inverted
MAX_WIDTH_RATIO = 2.5
MIN_ELONGATION = 30  # a square has 16
# A scene with a side of more than this many road widths cannot exceed this road share.
MAX_PAVED_SIDE, MAX_PAVED_SHARE = 32, 0.9

InspectedPair = tuple[Pair, MaskInspection]


@dataclass(frozen=True)
class _ShapeStatistics:
    """Of the pixels with one label, which tell a road network from compact areas."""

    area: int
    width: float  # twice the area over the perimeter
    elongation: float  # the squared perimeter over the area

    def resembles_roads(self, roads: "_ShapeStatistics") -> bool:
        is_thin = self.width <= MAX_WIDTH_RATIO * roads.width
        return is_thin and self.elongation >= min(MIN_ELONGATION, roads.elongation / 2)


def find_ambiguities(scenes: Sequence[InspectedPair], road_values: tuple[int, ...] | None) -> list[str]:
    """Return an error message if the masks of `scenes` do not determine which pixels are road."""
    masks = [mask for _, mask in scenes]
    values = sorted({value for mask in masks for value in mask.classes})
    is_color = any(mask.is_color for mask in masks)
    listing = ", ".join(format_value(value, is_color) for value in values[:MAX_VALUES_SHOWN])
    listing += f" and {len(values) - MAX_VALUES_SHOWN} more" * (len(values) > MAX_VALUES_SHOWN)
    if road_values is None and (example := _find_multiclass_mask(scenes)):
        return [
            f"The masks have several classes (see {example.name}), with the values {listing}. Select the road's "
            "values with --road-values, and those of unlabeled pixels with --ignore-values."
        ]
    if road_values is not None and masks and not any(mask.road_classes for mask in masks):
        return [f"No mask has the --road-values {','.join(map(str, road_values))}. Their values are {listing}."]
    # Other explicit values confirm a large road share. 0 does not, since it is required for black roads.
    if (road_values is None or 0 in road_values) and (names := _find_inverted_masks(scenes)):
        listing = ", ".join(names[:MAX_NAMES_SHOWN]) + ", ..." * (len(names) > MAX_NAMES_SHOWN)
        return [
            f"{len(names)} mask(s) appear inverted relative to the others, with road on most pixels: {listing}. "
            "Invert or remove them." + " If they are correct, confirm with --road-values." * (road_values is None)
        ]
    return []


def has_centerline_masks(scenes: Sequence[InspectedPair]) -> bool:
    """Return whether the roads in the masks of `scenes` are about one pixel wide."""
    with_roads = [(pair, mask) for pair, mask in scenes if mask.road_classes]
    # A boundary of length L has 4 L / pi transitions along the two axes.
    return bool(with_roads) and 4 / np.pi * _measure_shapes(with_roads, ROAD).width < MAX_CENTERLINE_WIDTH


def _find_multiclass_mask(scenes: Sequence[InspectedPair]) -> MaskInspection | None:
    """Return a mask that has several classes, or whose class differs from that of other masks."""
    by_road_value: dict[float, list[InspectedPair]] = {}
    for pair, mask in scenes:
        if len(mask.foreground_classes) > 1:
            return mask
        if mask.road_classes and not mask.is_shaded:
            by_road_value.setdefault(mask.road_classes[0], []).append((pair, mask))
    if len(by_road_value) < 2:
        return None
    for value, group in by_road_value.items():
        if value not in (0, *BINARY_ROAD_VALUES):  # 0 is white as the first entry of a palette
            return group[0][1]
    # Among 0/1 masks, 255 is either road in another encoding or the conventional value of unlabeled pixels.
    for value in by_road_value.keys() & {255, 65535} if 1 in by_road_value else ():
        if not _measure_shapes(by_road_value[value], ROAD).resembles_roads(_measure_shapes(by_road_value[1], ROAD)):
            return by_road_value[value][0][1]
    return None


def _find_inverted_masks(scenes: Sequence[InspectedPair]) -> list[str]:
    """Return the masks that are mostly road, and have a road-shaped background or are too large to be paved."""
    candidates = [(pair, mask) for pair, mask in scenes if mask.road_share > MAX_ROAD_SHARE]
    references = [(pair, mask) for pair, mask in scenes if 0 < mask.road_share < 1 - MAX_ROAD_SHARE]
    if not candidates or not references:
        return []
    roads = _measure_shapes(references, ROAD)
    names = []
    for pair, mask in candidates:
        background = _measure_shapes([(pair, mask)], BACKGROUND)
        is_large = sum(mask.counts[value] for value in mask.road_classes) > (MAX_PAVED_SIDE * roads.width) ** 2
        if (is_large and mask.road_share > MAX_PAVED_SHARE) or (background.area and background.resembles_roads(roads)):
            names.append(mask.name)
    return names


def _measure_shapes(scenes: Sequence[InspectedPair], label: int) -> _ShapeStatistics:
    """Measure the pixels with `label` in an evenly spaced sample of `scenes`."""
    area, perimeters = 0, []
    for pair, mask in scenes[:: -(-len(scenes) // MAX_MEASURED_MASKS)]:
        perimeter = 0
        with open_raster(pair.mask) as raster:
            for rows in raster.get_strips():
                selected = read_labels(raster, rows, mask) == label
                area += int(np.count_nonzero(selected))
                perimeter += sum(int(np.count_nonzero(np.diff(selected, axis=axis))) for axis in (0, 1))
        perimeters.append(perimeter)
    squared_perimeter = sum(perimeter**2 for perimeter in perimeters)
    return _ShapeStatistics(area, 2 * area / max(1, sum(perimeters)), squared_perimeter / max(1, area))
