"""The location of a pixel grid on the ground, and the size of its pixels in meters."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine

if TYPE_CHECKING:
    from rasterio.crs import CRS

# The scale of a CRS is evaluated once per cell of this size, because each evaluation creates a PROJ pipeline.
GEOGRAPHIC_CELL_SIZE = 0.05
PROJECTED_CELL_SIZE = 5000
MAX_GCP_RESIDUAL = 0.5  # pixels


@dataclass(frozen=True)
class Footprint:
    """A georeferenced pixel grid."""

    crs: "CRS | None"  # None for a world file without a .prj file
    transform: Affine  # from (column, row) to (x, y)
    shape: tuple[int, int]
    is_exact: bool = True  # False if `transform` only approximates ground control points or an RPC model

    def get_corners(self) -> np.ndarray:
        """Return the (4, 2) x and y coordinates of the corners, in order around the grid."""
        height, width = self.shape
        return apply_transform(self.transform, [(0, 0), (width, 0), (width, height), (0, height)])

    def resize_grid(self, shape: tuple[int, int]) -> "Footprint":
        """Return the same extent, divided into `shape` pixels."""
        a, b, c, d, e, f = self.transform[:6]
        row_scale, column_scale = self.shape[0] / shape[0], self.shape[1] / shape[1]
        transform = Affine(a * column_scale, b * row_scale, c, d * column_scale, e * row_scale, f)
        return replace(self, transform=transform, shape=shape)

    def format_extent(self) -> str:
        """Return the bounds and the CRS as text."""
        corners = self.get_corners()
        return format_extent((*corners.min(axis=0), *corners.max(axis=0)), self.crs)

    @cached_property
    def pixel_axes(self) -> np.ndarray | None:
        """The (2, 3) steps in meters to the next column and row at the center, or None if the units are unknown."""
        if not self.crs:
            return None
        cell_size = GEOGRAPHIC_CELL_SIZE if self.crs.is_geographic else PROJECTED_CELL_SIZE
        x, y = np.round(self.get_corners().mean(axis=0) / cell_size) * cell_size
        jacobian = _compute_jacobian(self.crs.to_wkt(), float(x), float(y), cell_size / 100)
        a, b, _, d, e, _ = self.transform[:6]
        axes = (jacobian @ [[a, b], [d, e]]).T
        return axes if 0 < np.linalg.norm(axes, axis=1).prod() < math.inf else None

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """The ground height and width of the center pixel in meters, or None if the units are unknown."""
        if self.pixel_axes is None:
            return None
        width, height = np.linalg.norm(self.pixel_axes, axis=1).tolist()
        return height, width

    @property
    def ground_resolution(self) -> float | None:
        """The geometric mean of `pixel_size`, to three significant digits."""
        return None if self.pixel_size is None else float(f"{math.sqrt(math.prod(self.pixel_size)):.3g}")


def apply_transform(transform: Affine, points: Any) -> np.ndarray:
    """Return `points` (count, 2) mapped by `transform`."""
    matrix = np.reshape(transform[:6], (2, 3))
    return np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]


def format_extent(bounds: tuple[float, ...], crs: "CRS | None") -> str:
    """Return `bounds` (left, bottom, right, top) and `crs` as text."""
    left, bottom, right, top = bounds
    name = ":".join(crs.to_authority() or ("a custom CRS",)) if crs else "no CRS"
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}, {name}"


def create_footprint(georeference: dict[str, Any], shape: tuple[int, int]) -> Footprint | None:
    """Return the footprint of a grid of `shape` with the `transform`, `gcps` or `rpcs` of `georeference`."""
    crs = georeference.get("crs") or None
    if transform := georeference.get("transform"):
        # GIS tools give an image without georeferencing such a transform on export.
        is_placeholder = not crs and (transform.a, abs(transform.e)) == (1, 1) and abs(transform.c) <= 0.5
        is_usable = np.isfinite(transform[:6]).all() and not transform.is_degenerate
        return Footprint(crs, transform, shape) if is_usable and not is_placeholder else None
    if gcps := georeference.get("gcps"):
        return _fit_footprint(crs, [(gcp.col, gcp.row) for gcp in gcps], [(gcp.x, gcp.y) for gcp in gcps], shape)
    if rpcs := georeference.get("rpcs"):
        from rasterio.crs import CRS
        from rasterio.transform import RPCTransformer

        rows, columns = [0, 0, shape[0], shape[0]], [0, shape[1], shape[1], 0]
        with RPCTransformer(rpcs) as transformer:
            coordinates = np.transpose(transformer.xy(rows, columns, zs=[rpcs.height_off] * 4, offset="ul"))
        footprint = _fit_footprint(CRS.from_epsg(4326), np.transpose([columns, rows]), coordinates, shape)
        return footprint and replace(footprint, is_exact=False)
    return None


def _fit_footprint(crs: "CRS | None", pixels: Any, coordinates: Any, shape: tuple[int, int]) -> Footprint | None:
    if not np.isfinite([pixels, coordinates]).all():
        return None
    solution, _, rank, _ = np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), coordinates)
    transform = Affine(*solution.T.ravel().tolist())
    if rank < 3 or transform.is_degenerate:
        return None
    residual = np.abs(apply_transform(~transform, coordinates) - pixels).max()
    return Footprint(crs, transform, shape, is_exact=bool(residual <= MAX_GCP_RESIDUAL))


@lru_cache(maxsize=4096)
def _compute_jacobian(wkt: str, x: float, y: float, step: float) -> np.ndarray:
    """Return the (3, 2) geocentric displacement in meters per unit of x and of y, or NaN if it is undefined."""
    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS
    from rasterio.warp import transform

    crs = CRS.from_wkt(wkt)
    if not crs.is_geographic and not crs.is_projected:  # a local engineering CRS
        unit_name, unit_meters = crs.units_factor
        return np.eye(3, 2) * (np.nan if unit_name == "unknown" else unit_meters)
    try:
        points = np.array(transform(crs, "EPSG:4978", [x, x + step, x], [y, y, y + step], [0, 0, 0]))
    except CPLE_BaseError:  # the coordinates lie outside the domain of the CRS
        return np.full((3, 2), np.nan)
    return np.diff(points[:, [0, 1, 0, 2]])[:, ::2] / step if np.isfinite(points).all() else np.full((3, 2), np.nan)
