"""Band meanings: parsing a file's declarations, and matching its bands to those of a model or a data set."""

import re
from collections.abc import Sequence

from aoa.trainers.data.rasters.base import Raster
from aoa.trainers.errors import InputError

# In order of precedence: "near infrared" and "red edge" are not red, and "coastal blue" is not blue.
MEANING_PATTERNS = {
    "swir": r"\bswir\b|\bshort ?wave\b",
    "nir": r"\bnir\b|\bnear ?(infra ?red|ir)\b|^(n|ir|infra ?red)$",
    "red edge": r"\bred ?edge\b",
    "coastal": r"\bcoastal\b",
    "yellow": r"\byellow\b",
    "red": r"\bred\b|^r$",
    "green": r"\bgreen\b|^g$",
    "blue": r"\bblue\b|^b$",
}


def parse_band_meanings(descriptions: Sequence[str | None], color_tags: Sequence[str]) -> tuple[str, ...]:
    """Return one meaning per band, or "" for a band that has none of its own.

    Args:
        descriptions: The band descriptions. Those that name a color take precedence, because GDAL tags the first
            three bands of an 8-bit file as red, green and blue by default. Others are compared literally.
        color_tags: The names of the bands' color interpretations.
    """
    names = [" ".join(re.findall(r"[^\W\d_]+|\d+", (text or "").casefold())) for text in descriptions]
    described, tagged = ([_parse_meaning(name) for name in source] for source in (names, color_tags))
    meanings = tagged if any(tagged) and not any(described) else described
    meanings = [
        meaning if meaning and meanings.count(meaning) == 1 else name
        for meaning, name in zip(meanings, names, strict=True)
    ]
    return tuple(meaning if meanings.count(meaning) == 1 else "" for meaning in meanings)


def _parse_meaning(name: str) -> str:
    return next((meaning for meaning, pattern in MEANING_PATTERNS.items() if re.search(pattern, name)), "")


def match_bands(raster: Raster, bands: Sequence[int], band_meanings: Sequence[str] | None) -> tuple[int, ...]:
    """Return the numbers of the bands of `raster` that correspond to `bands`.

    Args:
        raster: The image to read.
        bands: The band numbers in the reference files. They apply wherever either side declares no meaning.
        band_meanings: The meaning of each of `bands`, or None.

    Raises:
        InputError: If `raster` declares other colors than `band_meanings`.
    """
    return match_band_meanings(raster.name, raster.band_meanings, bands, band_meanings)


def match_band_meanings(
    name: str, declared: Sequence[str], bands: Sequence[int], band_meanings: Sequence[str] | None
) -> tuple[int, ...]:
    """Return `match_bands` for the image `name`, whose bands have the meanings `declared`."""
    if not band_meanings or not any(declared):
        return tuple(bands)
    expected = dict(zip(bands, band_meanings, strict=True))
    available = dict(enumerate(declared, 1))
    matches = {
        band: declared.index(meaning) + 1 for band, meaning in expected.items() if meaning and meaning in declared
    }
    unmatched = [band for band in expected if band not in matches]
    unused = [band for band in available if band not in matches.values()]
    if not set(unmatched) & set(matches.values()):
        matches |= {band: band for band in unmatched}
    elif len(unused) == len(unmatched):
        matches |= dict(zip(unmatched, unused, strict=True))
    if len(matches) < len(expected) or any(
        expected[band] in MEANING_PATTERNS and available.get(matches[band]) in MEANING_PATTERNS for band in unmatched
    ):
        actual_text, expected_text = (
            ", ".join(meaning or "?" for meaning in side) for side in (declared, band_meanings)
        )
        raise InputError(f"{name} declares the bands {actual_text}, but the expected bands are {expected_text}.")
    return tuple(matches[band] for band in bands)
