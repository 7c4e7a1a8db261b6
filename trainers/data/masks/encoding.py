"""The classes of one mask, whatever its encoding, and its conversion to labels."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from aoa.trainers.data.dataset import BACKGROUND, NO_DATA, ROAD
from aoa.trainers.data.masks.line_buffer import LineBuffer
from aoa.trainers.data.masks.values import (
    IGNORED,
    MaskFormat,
    add_gray_levels,
    count_values,
    get_distance,
    get_flat_pixels,
    has_transparent_color,
    read_values,
    unpack_channels,
)
from aoa.trainers.data.rasters import Raster
from aoa.trainers.data.rasters.base import ALL_COLUMNS
from aoa.trainers.data.source import DataSource
from aoa.trainers.errors import InputError

MAX_CLASS_NUMBER = 63  # integers up to this are classes, never shades
MAX_CLASSES = 16  # more values than this are shades, unless they form flat areas
MAX_VALUES = 1 << 16  # the size limit of a histogram
NOISE_FRACTION = 0.15  # of the road's brightness: how far lossy compression moves black and white
MIN_FLAT_PIXELS = 32


@dataclass(frozen=True)
class MaskInspection:
    """What one mask holds, and how to convert it to labels."""

    name: str
    mask_format: MaskFormat
    counts: dict[float, int]  # pixels per class, and per MISSING, TRANSPARENT and IGNORED
    is_color: bool
    declares_zero_as_nodata: bool
    has_alpha_band: bool
    has_transparent_color: bool
    palette_colors: dict[float, tuple[int, ...]]  # of the indices in use, if the values are indices
    is_indexed: bool  # a palette whose colors do not identify the background, so that it is index 0
    classes: tuple[float, ...] = ()  # as --road-values names them, without noise and soft edges
    foreground_classes: tuple[float, ...] = ()  # those that are neither black nor ignored, the brightest last
    road_classes: tuple[float, ...] = ()
    ignored_classes: tuple[float, ...] = ()  # only for lossy files, whose ignored values are inexact
    brightness: float = 0  # of the brightest pixel
    is_shaded: bool = False  # whether there are values between the classes
    has_flat_road: bool = False  # whether the brightest class fills an area
    road_share: float = 0  # of the pixels that have a class
    unlabeled_values: tuple[int, ...] = (IGNORED,)  # MISSING and TRANSPARENT are background unless listed here
    line_buffer: LineBuffer | None = None  # widens the roads, if they are centerlines


def detect_mask_format(raster: Raster, source: DataSource) -> MaskFormat:
    """Return the format that the file `raster` and the options of `source` imply, regardless of other masks."""
    if raster.band_count > 4:
        raise InputError(f"{raster.name} has {raster.band_count} bands. A mask must have one band, or be RGB or RGBA.")
    road_values, ignore_values = (
        add_gray_levels(values or ()) for values in (source.road_values, source.ignore_values)
    )
    has_byte_palette = raster.palette is not None and len(raster.palette) == 256
    use_palette_colors = has_byte_palette and max(road_values, default=0) > 255
    if raster.palette is not None and has_byte_palette and not use_palette_colors:
        colors = raster.palette[:, :3].astype(int) @ [1 << 16, 1 << 8, 1]
        ignore_values += tuple(np.flatnonzero(np.isin(colors, ignore_values) & (colors > 255)).tolist())
    max_alpha = max_channel = 0.0
    has_color = False
    if raster.band_count in (2, 4) or (raster.band_count == 3 and raster.dtype != np.uint8):
        for rows in raster.get_strips():
            planes = np.nan_to_num(raster.read_rows(rows, tuple(range(1, raster.band_count + 1))))
            max_alpha = max(max_alpha, float(planes[-1].max()))
            if raster.band_count > 2 and raster.dtype != np.uint8:
                max_channel = max(max_channel, float(planes[:3].max()))
                has_color |= bool((planes[1:3] != planes[0]).any())
    nodata = raster.nodata or 0
    is_unit_range = raster.dtype.kind == "f" and max_channel <= 1
    return MaskFormat(
        ignore_values=ignore_values,
        nodata_values=(nodata,) if nodata > 0 and nodata not in road_values else (),
        use_palette_colors=use_palette_colors,
        alpha_threshold=max_alpha / 2,  # half-way across an antialiased edge
        color_scale=1 if not has_color else 255 if is_unit_range else 255 / 65535 if max_channel > 255 else 1,
    )


def inspect_mask(raster: Raster, mask_format: MaskFormat, road_values: tuple[int, ...] | None) -> MaskInspection:
    """Find the classes of `raster` under `mask_format`, and those among them that are road.

    Args:
        raster: The mask.
        mask_format: The mapping from its pixels to values.
        road_values: The values that mean road. The default is the brightest class.
    """
    lossy_ignore_values = mask_format.ignore_values if raster.is_lossy else ()
    exact_format = replace(mask_format, ignore_values=()) if raster.is_lossy else mask_format
    counts, flat_counts, is_color = _count_mask_values(raster, exact_format)
    values = sorted(value for value in counts if value >= 0)
    palette_colors = {}
    if raster.palette is not None and not mask_format.use_palette_colors and mask_format.transparency != "as_values":
        palette_colors = {value: tuple(raster.palette[int(value), :3].tolist()) for value in values}
    mask = MaskInspection(
        raster.name,
        exact_format,
        counts={},
        is_color=is_color,
        declares_zero_as_nodata=raster.nodata == 0,
        has_alpha_band=raster.band_count in (2, 4),
        has_transparent_color=has_transparent_color(raster),
        palette_colors=palette_colors,
        is_indexed=_is_indexed_palette(list(palette_colors.values())),
    )
    levels = dict(zip(values, _get_brightness(np.array(values), raster, mask).tolist(), strict=True))
    brightness = max(levels.values(), default=0)
    if brightness == 0 or (raster.is_lossy and brightness <= MAX_CLASS_NUMBER):
        classes, foreground, brightness = values[:1], [], 0
    else:
        foreground = _find_foreground_classes(levels, counts, flat_counts, is_color, raster.is_lossy)
        classes = sorted({*foreground, *(value for value in values if levels[value] == 0)})
    is_shaded = bool(foreground) and len(foreground) < sum(level > 0 for level in levels.values())

    def select_classes(selected_values: tuple[float, ...]) -> tuple[float, ...]:
        tolerance = NOISE_FRACTION * brightness * is_shaded
        return tuple(
            value for value in classes if (get_distance(np.array(selected_values), value, is_color) <= tolerance).any()
        )

    ignored_classes = select_classes(lossy_ignore_values)
    foreground = sorted((value for value in foreground if value not in ignored_classes), key=levels.__getitem__)
    mask = replace(
        mask,
        counts={value: count for value, count in counts.items() if value < 0}
        | {value: counts[value] for value in classes},
        classes=tuple(classes),
        foreground_classes=tuple(foreground),
        road_classes=tuple(foreground[-1:]) if road_values is None else select_classes(add_gray_levels(road_values)),
        ignored_classes=ignored_classes,
        brightness=brightness,
        is_shaded=is_shaded,
        has_flat_road=bool(foreground) and flat_counts[foreground[-1]] >= MIN_FLAT_PIXELS,
    )
    value_counts = np.array([counts[value] for value in values])
    road_count = value_counts[_match_classes(np.array(values), mask.road_classes, raster, mask)].sum()
    return replace(mask, road_share=float(road_count / max(1, value_counts.sum())))


def read_labels(raster: Raster, rows: slice, mask: MaskInspection, columns: slice = ALL_COLUMNS) -> np.ndarray:
    """Return BACKGROUND, ROAD or NO_DATA for each pixel in a window of `raster`, whose inspection is `mask`."""
    if mask.line_buffer is None:
        return _read_stored_labels(raster, rows, mask, columns)
    margin, (height, width) = mask.line_buffer.margin, raster.shape
    left, right, _ = columns.indices(width)
    outer_rows = slice(max(0, rows.start - margin), min(height, rows.stop + margin))
    outer_columns = slice(max(0, left - margin), min(width, right + margin))
    outer = _read_stored_labels(raster, outer_rows, mask, outer_columns)
    y, x = rows.start - outer_rows.start, left - outer_columns.start
    labels = outer[y : y + rows.stop - rows.start, x : x + right - left].copy()
    centers = np.argwhere(outer == ROAD)[:, ::-1] + (0.5 - x, 0.5 - y)
    labels[mask.line_buffer.rasterize_segments(centers, centers, labels.shape) & (labels == BACKGROUND)] = ROAD
    return labels


def _read_stored_labels(raster: Raster, rows: slice, mask: MaskInspection, columns: slice) -> np.ndarray:
    values, _ = read_values(raster, rows, mask.mask_format, columns)
    labels = _match_classes(values, mask.road_classes, raster, mask).view(np.uint8)
    if mask.ignored_classes:
        labels[_match_classes(values, mask.ignored_classes, raster, mask)] = NO_DATA
    for value in mask.counts:
        if value < 0:
            labels[values == value] = NO_DATA * (value in mask.unlabeled_values)
    return labels


def _match_classes(values: np.ndarray, selected: tuple[float, ...], raster: Raster, mask: MaskInspection) -> np.ndarray:
    """Return which of `values` belong to one of the `selected` classes."""
    if not selected:
        return np.zeros(values.shape, bool)
    if not mask.is_shaded:
        return np.logical_or.reduce([values == value for value in selected])
    if len(mask.foreground_classes) == 1 and not mask.ignored_classes:
        is_bright = _get_brightness(values, raster, mask) > mask.brightness / 2
        if selected == mask.foreground_classes:
            return is_bright
        return ~is_bright | (mask.foreground_classes[0] in selected)
    unique_values, inverse = np.unique(values, return_inverse=True)
    classes = np.array(mask.classes)
    nearest = classes[get_distance(unique_values[:, None], classes, mask.is_color).argmin(axis=1)]
    return np.isin(nearest, selected)[inverse]


def _find_foreground_classes(
    levels: dict[float, float], counts: Counter[float], flat_counts: Counter[float], is_color: bool, is_lossy: bool
) -> list[float]:
    """Return the values with a positive brightness in `levels` that are classes, as opposed to noise or soft edges."""
    brightness = max(levels.values())
    values = [value for value, level in levels.items() if level > 0]
    # Class numbers often come with 255 for unlabeled pixels.
    is_numbered = not is_lossy and all(
        level == int(level) and (level <= MAX_CLASS_NUMBER or level == 255) for level in levels.values()
    )
    is_noisy = is_lossy or len(values) > MAX_CLASSES or (brightness == 255 and {1, 254} <= set(levels.values()))
    if is_numbered or not (is_noisy or len(values) > 3):
        return values
    # The classes are the brightest value and those that fill areas. Each absorbs the noise around it.
    tolerance = NOISE_FRACTION * brightness * is_noisy
    classes = [max((value for value in values if levels[value] >= brightness - tolerance), key=counts.__getitem__)]
    for value, count in flat_counts.most_common():
        fills_areas = count >= MIN_FLAT_PIXELS and count > counts[value] / 3 and levels.get(value, 0) > tolerance
        if fills_areas and get_distance(np.array(classes), value, is_color).min() > tolerance:
            classes.append(value)
    return values if len(classes) > 1 and not is_lossy and len(values) < 4 * MAX_CLASSES else classes


def _count_mask_values(raster: Raster, mask_format: MaskFormat) -> tuple[Counter[float], Counter[float], bool]:
    """Return each value's pixel count, its pixel count inside flat areas, and whether any value is a color."""
    counts: Counter[float] = Counter()
    flat_counts: Counter[float] = Counter()
    is_color = False
    for rows in raster.get_strips():
        values, strip_is_color = read_values(raster, rows, mask_format)
        is_color |= strip_is_color
        strip_counts = count_values(values)
        counts.update(strip_counts)
        if len(strip_counts) > 2:
            strip_counts = count_values(get_flat_pixels(values, strip_is_color, raster.is_lossy))
        flat_counts.update(strip_counts)
        if len(counts) > MAX_VALUES:
            retained = {value: count for value, count in counts.items() if value < 0} | {
                max(counts): counts[max(counts)]
            }
            counts = Counter(dict(counts.most_common(MAX_VALUES // 2)) | retained)
    return counts, flat_counts, is_color


def _is_indexed_palette(colors: list[tuple[int, ...]]) -> bool:
    is_grayscale = all(len(set(color)) == 1 for color in colors)
    return len(set(colors)) < len(colors) or not (is_grayscale or (0, 0, 0) in colors)


def _get_brightness(values: np.ndarray, raster: Raster, mask: MaskInspection) -> np.ndarray:
    if raster.palette is not None and mask.palette_colors and not mask.is_indexed:
        return raster.palette[:, :3].max(axis=1)[values.astype(int, copy=False)]
    return unpack_channels(values, True).max(axis=0) if mask.is_color else values
