"""Writes a road graph as a GeoPackage, in the coordinates of the image that it was predicted from."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio.transform
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from aoa.trainers.data.rasters.footprint import Footprint, apply_transform, create_footprint
from aoa.trainers.graphs.vectorization import RoadGraph

LAYER_NAME = "roads"
FORMAT_VERSION = "1.2"  # older GIS software warns about later versions


def write_geopackage(path: Path, graph: RoadGraph, shape: tuple[int, int], georeference: dict[str, Any]) -> None:
    """Write `graph` to the new file `path`.

    Args:
        path: The file.
        graph: The roads, on any grid with the image's extent.
        shape: The image's height and width.
        georeference: The image's `get_georeference()`.

    Raises:
        OSError: The file cannot be written.
    """
    footprint = create_footprint(georeference, shape)
    ground_axes = footprint.pixel_axes if footprint else None
    axes = (np.eye(2) if ground_axes is None else ground_axes) * np.divide(shape, graph.shape)[::-1, None]
    to_plane = np.linalg.cholesky(axes @ axes.T)  # maps the graph's pixels to a plane with the ground's distances
    lengths = shapely.length(shapely.transform(graph.lines, lambda points: points @ to_plane))
    # Dividing the area by the length also holds for pixels that are not square.
    areas = graph.widths * shapely.length(graph.lines) * abs(np.linalg.det(to_plane))
    fields = {
        "start_node": graph.nodes[:, 0],
        "end_node": graph.nodes[:, 1],
        "length": lengths,
        "width": areas / lengths,
        "probability": graph.probabilities,
        "gap_length": graph.gap_fractions * lengths,
        "unit": np.full(len(lengths), "px" if ground_axes is None else "m", object),
    }
    lines, crs = graph.scale_lines(shape), None
    if footprint:
        crs = footprint.crs.to_wkt(version="WKT2_2019") if footprint.crs else None
        lines = shapely.transform(lines, lambda points: _locate_points(points, footprint, georeference))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                str(path),
                shapely.to_wkb(lines),
                list(fields.values()),
                list(fields),
                layer=LAYER_NAME,
                driver="GPKG",
                geometry_type="LineString",
                crs=crs,
                dataset_options={"VERSION": FORMAT_VERSION},
            )
        # GDAL commits and builds the spatial index on closing, and only logs a failure there.
        info = pyogrio.read_info(path, force_feature_count=True)
    except (DataSourceError, DataLayerError) as error:
        raise OSError(f"the disk may be full. GDAL reports: {error}") from error
    if info["features"] != len(lines) or not info["capabilities"]["fast_spatial_filter"]:
        raise OSError("the file is incomplete, so the disk may be full")


def _locate_points(points: np.ndarray, footprint: Footprint, georeference: dict[str, Any]) -> np.ndarray:
    """Return the coordinates of the pixel positions `points`, as GDAL places the image."""
    if footprint.is_exact or not len(points):
        # A matrix product may round equal points differently, so that lines would not meet exactly.
        unique_points, indices = np.unique(points, axis=0, return_inverse=True)
        return apply_transform(footprint.transform, unique_points)[indices.ravel()]
    model = georeference.get("gcps") or georeference["rpcs"]
    heights = np.full(len(points), getattr(model, "height_off", 0))
    return np.column_stack(rasterio.transform.xy(model, points[:, 1], points[:, 0], heights, offset="ul"))
