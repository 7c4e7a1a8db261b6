"""Rendering of imagery with any bands and value range as RGB, and the contact sheet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aoa.trainers.atomic_write import atomic_path
from aoa.trainers.data.dataset import NO_DATA, ROAD, Dataset

ROAD_COLOR = (255, 214, 0)
NO_DATA_COLOR = (120, 60, 170)
CONTACT_SHEET_TITLE = "aoa-tune contact sheet"  # by which a sheet in a data directory is recognized
SHEET_COLUMNS = 6
THUMBNAIL_SIDE = 400
CROP_SIDE = 120  # each of its pixels covers about 2 x 2 pixels of the sheet


def to_rgb(image: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """Return (H, W, 3) uint8 that shows the first three bands as colors, or the first band as gray.

    Args:
        image: Raw pixels (H, W, C).
        mean: The mean of each band.
        std: The standard deviation of each band.
    """
    bands = [0, 1, 2] if len(mean) >= 3 else [0, 0, 0]
    band_mean, band_std = np.take(mean, bands), np.take(std, bands)
    low, high = band_mean - 2.5 * band_std, band_mean + 3 * band_std
    if high.min() > low.max():  # bands on one scale share a contrast stretch, which preserves their hues
        low, high = low.min(), high.max()
    low = np.where(band_mean > band_std, np.maximum(low, 0), low)
    rgb = np.empty((*image.shape[:2], 3), np.uint8)
    for channel, (band, black, white) in enumerate(np.broadcast(bands, low, high)):
        scaled = (np.atleast_3d(image)[..., band] - np.float32(black)) * np.float32(255 / (white - black))
        rgb[..., channel] = np.fmin(np.fmax(scaled + 0.5, 0), 255)  # fmax maps NaN to black
    return rgb


def draw_overlay(rgb: np.ndarray, road: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return a copy of `rgb` colored by `road`, the road fraction of each pixel, and where `valid` is False."""
    overlay = rgb.copy()
    road_indices = np.nonzero(road)
    opacity = 0.8 * np.sqrt(road[road_indices])[:, None]
    overlay[road_indices] = rgb[road_indices] * (1 - opacity) + opacity * ROAD_COLOR
    overlay[~valid] = NO_DATA_COLOR
    return overlay


def downsample_roads(road: np.ndarray, step: int) -> np.ndarray:
    """Return the road fraction of each `step` x `step` block, so that thin roads stay visible in a thumbnail."""
    # Two integer sums are 2 to 4 times faster than skimage.measure.block_reduce.
    padded = np.pad(road, [(0, -side % step) for side in road.shape])
    row_sums = padded.reshape(-1, step, padded.shape[1]).sum(axis=1, dtype=np.uint16)
    return row_sums.reshape(len(row_sums), -1, step).sum(axis=2) / step**2


def draw_contact_sheet(dataset: Dataset, path: Path | str) -> None:
    """Draw scenes from each split: a thumbnail, its labels, and a full-resolution crop with the road's outline.

    Args:
        dataset: The scenes.
        path: The image file to write.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    splits = {name: scenes for name in ("train", "val", "test") if len(scenes := getattr(dataset, name))}
    column_count = max(3, min(SHEET_COLUMNS, max(map(len, splits.values()))))
    figure = Figure(figsize=(2.4 * column_count, 7.6 * len(splits) + 0.4))
    title = "Yellow is road, purple is no data. Each third row shows the red box at full resolution."
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight(), fontsize=10)
    # Fixed margins, because a layout engine would draw everything twice.
    margins = {"left": 0.005, "right": 0.995, "bottom": 0.005, "top": 1 - 0.6 / figure.get_figheight()}
    grid = figure.subplots(3 * len(splits), column_count, gridspec_kw=margins | {"wspace": 0.03, "hspace": 0.1})
    for axes in grid.flat:
        axes.set_axis_off()
    for (split, scenes), split_grid in zip(splits.items(), grid.reshape(len(splits), 3, column_count), strict=True):
        indices = np.linspace(0, len(scenes) - 1, min(column_count, len(scenes)), dtype=int)
        for index, (image_axes, overlay_axes, crop_axes) in zip(indices, split_grid.T, strict=False):
            image, labels = scenes[index]
            step = -(-max(labels.shape) // THUMBNAIL_SIDE)
            strips = (labels[top : top + 64 * step] for top in range(0, len(labels), 64 * step))
            road = np.concatenate([downsample_roads(strip == ROAD, step) for strip in strips])
            thumbnail = _render_bands(image[::step, ::step], dataset)
            image_axes.imshow(thumbnail)
            name = scenes.names[index].rpartition("/")[2][-30:]
            image_axes.set_title(f"{split}: {name}", fontsize=8, parse_math=False)
            overlay_axes.imshow(draw_overlay(thumbnail, road, labels[::step, ::step] != NO_DATA))

            rows, columns = window = select_crop(road, step, labels.shape)
            crop_axes.imshow(
                _draw_outline(_render_bands(image[window], dataset), labels[window]), interpolation="nearest"
            )
            corner = columns.start / step - 0.5, rows.start / step - 0.5
            height, width = np.divide(labels[window].shape, step)
            overlay_axes.add_patch(Rectangle(corner, width, height, fill=False, color="red"))
    with atomic_path(Path(path)) as temporary_path:
        figure.savefig(temporary_path, dpi=110, metadata={"Title": CONTACT_SHEET_TITLE})


def select_crop(road: np.ndarray, step: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the window of a scene of `shape` whose road fraction is closest to a half.

    Args:
        road: The result of `downsample_roads` for the scene.
        step: The block size that it used.
        shape: The scene's height and width.
    """
    from scipy import ndimage

    fractions = ndimage.gaussian_filter(road, CROP_SIDE / step / 4, mode="constant")
    center = np.array(np.unravel_index(np.abs(fractions - 0.5).argmin(), road.shape)) * step
    top, left = np.clip(center - CROP_SIDE // 2, 0, np.maximum(np.subtract(shape, CROP_SIDE), 0)).tolist()
    return slice(top, top + CROP_SIDE), slice(left, left + CROP_SIDE)


def _render_bands(image: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return `to_rgb` of `image`, in natural colors if `dataset` declares them."""
    meanings, colors = dataset.band_meanings or (), ("red", "green", "blue")
    bands = [meanings.index(color) for color in colors] if set(colors) <= set(meanings) else range(image.shape[2])
    return to_rgb(image[..., bands], [dataset.mean[band] for band in bands], [dataset.std[band] for band in bands])


def _draw_outline(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `rgb` at twice the size with the edge of the road labels drawn, so that the road stays visible."""
    from scipy import ndimage

    rgb, labels = (array.repeat(2, axis=0).repeat(2, axis=1) for array in (rgb, labels))
    road = labels == ROAD
    return draw_overlay(rgb, (road & ~ndimage.binary_erosion(road, border_value=1)).astype(float), labels != NO_DATA)
