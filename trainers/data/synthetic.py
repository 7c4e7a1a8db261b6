"""Seeded synthetic aerial scenes: fields, roads, road-colored roofs, trees that occlude roads, and shadows."""

import numpy as np
from scipy import ndimage

from aoa.trainers.data.rasters import NamedArray, Pair

SCENE_SIZE = 256
SCENE_COUNTS = {"train": 24, "val": 6, "test": 6}
GROUND_COLORS = np.array([(88, 112, 62), (122, 128, 78), (146, 128, 96), (104, 96, 72), (72, 98, 64), (150, 146, 112)])
PAVING_COLORS = np.array([(92, 93, 98), (122, 122, 124), (150, 148, 144), (168, 160, 144)])
ROOF_COLORS = np.array([(150, 84, 66), (96, 72, 60), (214, 214, 210), (70, 84, 104)])
FOLIAGE_COLOR = np.array([48, 78, 44])


def generate_synthetic_pairs(seed: int = 0) -> list[Pair]:
    """Return the scenes of SCENE_COUNTS, generated from `seed`."""
    pairs: list[Pair] = []
    for split, count in SCENE_COUNTS.items():
        for _ in range(count):
            name = f"synthetic-{len(pairs):02}"
            image, road = draw_scene(np.random.default_rng([seed, len(pairs)]))
            pairs.append(Pair(name, NamedArray(name, image), NamedArray(name, road), split))
    return pairs


def draw_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB uint8 image and its road mask, which includes roads under trees and shadows."""
    image = _draw_fields(rng)
    road = np.zeros((SCENE_SIZE, SCENE_SIZE), bool)
    heights = np.zeros((SCENE_SIZE, SCENE_SIZE), np.float32)
    heading = rng.uniform(0, np.pi)
    centerlines = [
        _generate_centerline(rng, heading + index * np.pi / 2 + rng.normal(0, 0.25))
        for index in range(rng.integers(2, 5))
    ]
    for centerline in centerlines:
        distance, half_width = _compute_distance_map(centerline), rng.uniform(2.5, 5)
        _blend_color(image, half_width + 2 - distance, GROUND_COLORS[2], opacity=0.4)  # the road shoulder
        _blend_color(
            image,
            half_width + 0.5 - distance,
            _sample_color(rng, PAVING_COLORS) + 5 * _generate_noise(rng, 6)[..., None],
        )
        road |= distance < half_width
    for _ in range(rng.integers(15, 40)):
        _add_building(rng, image, heights, road, centerlines[rng.integers(len(centerlines))])
    _add_trees(rng, image, heights, road)
    _cast_shadows(rng, image, heights)
    image = ndimage.gaussian_filter(image, (0.6, 0.6, 0))
    gain = rng.uniform(0.85, 1.2) * rng.normal(1, 0.03, 3)
    image = image * gain + rng.uniform(0, 12) + 3 * rng.standard_normal(image.shape, np.float32)
    return image.clip(1, 254).astype(np.uint8), road


def _generate_noise(rng: np.random.Generator, scale: float) -> np.ndarray:
    """Return smooth noise with a standard deviation of 1 and features about `scale` pixels wide."""
    knot_count = int(SCENE_SIZE / scale) + 2
    weights = np.exp(-2 * (np.linspace(0.5, knot_count - 1.5, SCENE_SIZE)[:, None] - np.arange(knot_count)) ** 2)
    field = weights @ rng.standard_normal((knot_count, knot_count)) @ weights.T
    return (field / field.std()).astype(np.float32)


def _sample_color(rng: np.random.Generator, colors: np.ndarray) -> np.ndarray:
    return colors[rng.integers(len(colors))] + rng.normal(0, 7) + rng.normal(0, 2, 3)


def _blend_color(image: np.ndarray, signed_distance: np.ndarray, color: np.ndarray, opacity: float = 1.0) -> None:
    """Blend `color` into `image` where `signed_distance` is positive, antialiased over one pixel."""
    image += opacity * signed_distance.clip(0, 1)[..., None].astype(np.float32) * (color.astype(np.float32) - image)


def _draw_fields(rng: np.random.Generator) -> np.ndarray:
    count = rng.integers(5, 12)
    rows, columns = np.mgrid[:SCENE_SIZE, :SCENE_SIZE].astype(np.float32)
    centers = rng.uniform(0, SCENE_SIZE, (2, count, 1, 1)).astype(np.float32)
    field = (np.abs(rows - centers[0]) + np.abs(columns - centers[1])).argmin(axis=0)
    angle = rng.uniform(0, np.pi, count).astype(np.float32)[field]
    furrows = np.sin(rows * np.cos(angle) + columns * np.sin(angle)) * rng.choice([0, 0, 6], count)[field]
    texture = furrows + 7 * _generate_noise(rng, 30) + 5 * _generate_noise(rng, 3)
    return (np.array([_sample_color(rng, GROUND_COLORS) for _ in range(count)])[field] + texture[..., None]).astype(
        np.float32
    )


def _generate_centerline(rng: np.random.Generator, heading: float) -> np.ndarray:
    """Return points (row, column) half a pixel apart on a smooth curve across the scene."""
    along = np.arange(-1.3 * SCENE_SIZE, 1.3 * SCENE_SIZE, 0.5)
    headings = heading + rng.uniform(0, 0.5) * np.sin(along / rng.uniform(30, 80) + rng.uniform(0, 2 * np.pi))
    points = 0.5 * np.cumsum(np.stack([np.sin(headings), np.cos(headings)], axis=1), axis=0)
    points += rng.uniform(0.1 * SCENE_SIZE, 0.9 * SCENE_SIZE, 2) - points[len(points) // 2]
    return points[((points >= 0) & (points < SCENE_SIZE)).all(axis=1)]


def _compute_distance_map(points: np.ndarray) -> np.ndarray:
    is_off_line = np.ones((SCENE_SIZE, SCENE_SIZE), bool)
    is_off_line[*points.astype(int).T] = False
    return ndimage.distance_transform_edt(is_off_line)


def _get_patch(center: np.ndarray, radius: float) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """Return the square window around `center`, and its row and column offsets from `center`."""
    (top, left), (bottom, right) = np.clip([center - radius, center + radius + 1], 0, SCENE_SIZE).astype(int)
    window = slice(top, bottom), slice(left, right)
    return window, np.arange(top, bottom)[:, None] - center[0], np.arange(left, right) - center[1]


def _add_building(
    rng: np.random.Generator, image: np.ndarray, heights: np.ndarray, road: np.ndarray, centerline: np.ndarray
) -> None:
    """Draw a roof or a paved yard beside `centerline`. Most have a road's color and differ only in shape."""
    index = rng.integers(len(centerline) - 1)
    sine, cosine = 2 * (centerline[index + 1] - centerline[index])
    center = centerline[index] + rng.choice([-1, 1]) * rng.uniform(14, 45) * np.array([cosine, -sine])
    half_length, half_width = rng.uniform(5, 14), rng.uniform(3.5, 8)
    window, rows, columns = _get_patch(center, 19)
    along, across = rows * sine + columns * cosine, rows * cosine - columns * sine
    signed_distance = np.minimum(half_length - np.abs(along), half_width - np.abs(across))
    if (road[window] | (heights[window] > 0))[signed_distance > -2].any():
        return
    if rng.random() < 0.2:
        _blend_color(image[window], signed_distance, _sample_color(rng, PAVING_COLORS))
    else:
        roof_shading = rng.uniform(0, 10) * np.sign(across)[..., None]
        _blend_color(
            image[window],
            signed_distance,
            _sample_color(rng, PAVING_COLORS if rng.random() < 0.7 else ROOF_COLORS) + roof_shading,
        )
        heights[window][signed_distance > 0.5] = rng.uniform(2, 4)


def _add_trees(rng: np.random.Generator, image: np.ndarray, heights: np.ndarray, road: np.ndarray) -> None:
    is_forest = _generate_noise(rng, 50) > rng.uniform(0.3, 1.2)
    leaf_texture = 7 * _generate_noise(rng, 2)
    for center in rng.uniform(0, SCENE_SIZE, (900, 2)):
        index = tuple(center.astype(int))
        if road[index] or heights[index] or rng.random() > (0.9 if is_forest[index] else 0.08):
            continue
        radius = rng.uniform(3.5, 8)
        window, rows, columns = _get_patch(center, radius + 2)
        signed_distance = radius - np.hypot(rows, columns) + leaf_texture[window] / 10
        _blend_color(
            image[window],
            signed_distance,
            FOLIAGE_COLOR + rng.normal(0, 5, 3) + (leaf_texture[window] + 2.5 * signed_distance - 6)[..., None],
        )
        heights[window][signed_distance > 0.5] = 0.8 * radius


def _cast_shadows(rng: np.random.Generator, image: np.ndarray, heights: np.ndarray) -> None:
    sun_azimuth = rng.uniform(0, 2 * np.pi)
    shadow = np.zeros((SCENE_SIZE, SCENE_SIZE), bool)
    for length in range(1, 7):
        shift = np.round(length * np.array([np.sin(sun_azimuth), np.cos(sun_azimuth)]))
        shadow |= ndimage.shift(heights, shift, order=0) - length > heights
    image[shadow] *= rng.uniform(0.5, 0.7) * np.array([0.95, 1, 1.1])
