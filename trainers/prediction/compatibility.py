"""Checks that imagery has the bands and the value scale that a model was trained on."""

from collections.abc import Iterable, Iterator

import numpy as np

from aoa.trainers.data.rasters import Raster, get_resampled_shape, match_bands
from aoa.trainers.data.rasters.imagery import check_bands, count_image_bands, read_bands
from aoa.trainers.errors import InputError
from aoa.trainers.prediction.predictor import Predictor

# Ratios of a scene's root mean square (RMS) to that of the training data. Not even water or snow exceeds these.
MIN_RMS_RATIO, MAX_RMS_RATIO = 1 / 20, 10
# Between an ordinary scene (a third to twice the brightness) and a scale that is off by a factor of four.
MIN_ORDINARY_RMS_RATIO, MAX_ORDINARY_RMS_RATIO = 0.29, 2.8
FILL_VALUES = (0, 255, 65535)
SAMPLE_STRIP_COUNT, SAMPLE_ROW_COUNT, SAMPLE_PIXEL_COUNT = 5, 32, 10_000


def select_bands(raster: Raster, predictor: Predictor) -> tuple[int, ...]:
    """Return the 1-based bands of `raster` in the order that `predictor` expects, or raise `InputError`."""
    bands = match_bands(raster, tuple(predictor.bands), predictor.band_meanings)
    meanings = predictor.band_meanings or ("",)
    if predictor.band_count and not all(meaning and meaning in raster.band_meanings for meaning in meanings):
        # Matched by index, so the file must have the training files' layout, or only their first bands.
        is_prefix = list(predictor.bands) == list(range(1, len(bands) + 1))
        accepted_counts = (predictor.band_count, len(bands) if is_prefix else None)
        if count_image_bands(raster) not in accepted_counts and raster.band_count != predictor.band_count:
            raise InputError(
                f"{raster.name} has {count_image_bands(raster)} band(s), "
                f"but the training files had {predictor.band_count}."
            )
    check_bands(raster, bands)
    return bands


def get_model_shape(raster: Raster, predictor: Predictor) -> tuple[int, int]:
    """Return the shape of `raster` at the ground resolution of `predictor`, or raise `InputError` if it is too wide."""
    from aoa.trainers.data.rasters.files import MAX_SIDE

    height, width = get_resampled_shape(raster, predictor.ground_resolution)
    if width > MAX_SIDE:  # one row of windows must fit in memory
        raise InputError(
            f"{raster.name} is {width:,} pixels wide at the model's resolution of {predictor.ground_resolution} m. "
            f"The limit is {MAX_SIDE:,}. Cut the image into tiles."
        )
    return height, width


def sample_pixels(raster: Raster, bands: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield valid pixels (N, bands) of `bands` from evenly spaced rows of `raster`."""
    height = raster.shape[0]
    for top in sorted({height * index // SAMPLE_STRIP_COUNT for index in range(SAMPLE_STRIP_COUNT)}):
        planes, valid = read_bands(raster, slice(top, min(top + SAMPLE_ROW_COUNT, height)), bands)
        yield planes[:, valid][:, :: 1 + valid.size // SAMPLE_PIXEL_COUNT].T


def check_value_range(predictor: Predictor, name: str, dtype: str, samples: Iterable[np.ndarray]) -> None:
    """Raise `InputError` for imagery on another value scale than the training data.

    Args:
        predictor: The model, with the statistics of its training data.
        name: The imagery's name in the error message.
        dtype: Its pixel type.
        samples: Arrays (N, bands) of its valid pixels. They are not consumed if the pixel types decide.
    """
    if {dtype, predictor.dtype} == {"uint8", "uint16"}:
        raise InputError(f"{name} has {dtype} pixels, but the model was trained on {predictor.dtype}.")
    if dtype == predictor.dtype == "uint8":
        return  # 8-bit imagery has only one scale
    pixels = np.concatenate(list(samples), dtype=np.float64)
    pixels = pixels[~np.isin(pixels, FILL_VALUES).all(axis=1)]
    if pixels.size and not _matches_scale(predictor, pixels):
        low, high = np.percentile(pixels, (1, 99))
        raise InputError(
            f"{name} has {dtype} values from about {low:.4g} to {high:.4g}, but the model was trained on "
            f"{predictor.dtype or 'pixel'} values with mean {np.mean(predictor.mean):.4g} and standard deviation "
            f"{np.mean(predictor.std):.4g}. Convert it to the scale of the training images."
        )


def _matches_scale(predictor: Predictor, pixels: np.ndarray) -> bool:
    mean, std = np.asarray(predictor.mean), np.asarray(predictor.std)
    training_rms = np.sqrt(np.mean(mean**2 + std**2))
    rms_ratio = np.sqrt(np.mean(pixels**2)) / training_rms
    if not MIN_RMS_RATIO < rms_ratio < MAX_RMS_RATIO:
        return False
    if predictor.dtype == "uint8" and np.percentile(pixels, 99.9) > 2 * 255:
        return False
    if (mean > std).all() and np.percentile(pixels, 25) < -std.mean() / 2:
        return False  # centered or logarithmic values, for a model that was trained on positive ones
    # A wrong scale multiplies all values, and so the contrast too. Cloud, snow and water are nearly uniform, and leave
    # the rest of the scene as it is. The limits were chosen on Massachusetts, DeepGlobe and Dubai scenes and tiles.
    std_ratio = pixels.std(axis=0).mean() / std.mean()
    low, high = np.percentile(np.abs(pixels), (40, 99.9)) / training_rms
    if rms_ratio > MAX_ORDINARY_RMS_RATIO:
        is_uniform, has_ordinary_region = std_ratio < 0.3 * rms_ratio, low < 1.3
    elif rms_ratio < MIN_ORDINARY_RMS_RATIO:
        is_uniform, has_ordinary_region = std_ratio < min(0.1, 0.8 * rms_ratio), high > 0.75
    else:
        return True
    return bool(is_uniform or has_ordinary_region)
