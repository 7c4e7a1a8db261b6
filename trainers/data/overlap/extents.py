"""Scene outlines as quadrilaterals in 3D, which compare across CRSs, the antimeridian and the poles."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aoa.trainers.data.splits.regions import SceneRegion

if TYPE_CHECKING:
    from aoa.trainers.data.rasters import Footprint

EARTH_FRAME = "earth"
EARTH_RADIUS = 6_371_000.0
UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # x and y of the corners, from the top left to the bottom left


@dataclass(frozen=True, eq=False)
class Extents:
    """The outlines of several scenes or regions.

    Attributes:
        frames: (n,) names of coordinate frames. Only outlines in one frame can overlap. "" is an unknown location.
        corners: (n, 4, 3) in the order of `UNIT_SQUARE`: geocentric meters in `EARTH_FRAME`, otherwise x, y and 0.
        shapes: (n, 2) heights and widths in pixels.
    """

    frames: np.ndarray
    corners: np.ndarray
    shapes: np.ndarray

    @classmethod
    def create_unknown(cls, shapes: np.ndarray) -> "Extents":
        """Return the extents of scenes of `shapes` whose locations are unknown."""
        return cls(np.full(len(shapes), ""), np.zeros((len(shapes), 4, 3)), shapes)

    @classmethod
    def concatenate(cls, parts: Sequence["Extents"]) -> "Extents":
        """Join `parts` in order."""
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__dataclass_fields__))

    def crop(self, regions: Sequence[SceneRegion]) -> "Extents":
        """Return the extents of `regions`, whose `scene` fields index these extents."""
        scenes = np.array([region.scene for region in regions], int)
        origins = np.array([(region.columns.start, region.rows.start) for region in regions], int).reshape(-1, 1, 2)
        shapes = np.array([region.shape for region in regions], int).reshape(-1, 2)
        x, y = np.moveaxis((origins + UNIT_SQUARE * shapes[:, None, ::-1]) / self.shapes[scenes, None, ::-1], 2, 0)
        weights = np.stack([(1 - x) * (1 - y), x * (1 - y), x * y, (1 - x) * y], axis=2)
        return Extents(self.frames[scenes], weights @ self.corners[scenes], shapes)

    def get_tolerances(self) -> np.ndarray:
        """Return how deep an overlap must be to count: half a pixel, plus the curvature of an edge on the sphere."""
        diagonals = np.linalg.norm(self.corners[:, 2] - self.corners[:, 0], axis=1)
        curvatures = (self.frames == EARTH_FRAME) * diagonals**2 / (8 * EARTH_RADIUS)
        return 0.5 * diagonals / np.hypot(*self.shapes.T) + curvatures


def convert_footprints(footprints: Sequence["Footprint | None"], shapes: np.ndarray) -> Extents:
    """Return the extents of scenes with `footprints` and `shapes`."""
    frames, corners = np.full(len(shapes), "", object), np.zeros((len(shapes), 4, 3))
    indices_by_crs = defaultdict(list)
    for index, footprint in enumerate(footprints):
        # Without a CRS, one unit per pixel from x = 0 is a placeholder that image editors write.
        if footprint is not None and (footprint.crs or (footprint.transform.a, footprint.transform.c) != (1, 0)):
            indices_by_crs[footprint.crs.to_wkt() if footprint.crs else ""].append(index)
            corners[index, :, :2] = footprint.get_corners()
    for wkt, indices in indices_by_crs.items():
        geocentric = _to_geocentric(wkt, corners[indices]) if wkt else None
        frames[indices] = EARTH_FRAME if geocentric is not None else f"CRS {zlib.crc32(wkt.encode()):08x}"
        if geocentric is not None:
            corners[indices] = geocentric
    frames[~np.isfinite(corners).all(axis=(1, 2))] = ""
    return Extents(frames.astype(str), np.nan_to_num(corners, posinf=0, neginf=0), shapes)


def _to_geocentric(wkt: str, corners: np.ndarray) -> np.ndarray | None:
    """Return None if the CRS `wkt` is local, or if `corners` lie outside its domain."""
    import rasterio.warp
    from rasterio._err import CPLE_BaseError

    try:
        with rasterio.Env():
            degrees = rasterio.warp.transform(wkt, "EPSG:4326", corners[..., 0].ravel(), corners[..., 1].ravel())
    except CPLE_BaseError:
        return None
    if not np.isfinite(degrees).all():
        return None
    longitude, latitude = np.radians(degrees).reshape(2, -1, 4)
    directions = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    return EARTH_RADIUS * np.stack(directions, axis=2)
