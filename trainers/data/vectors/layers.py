"""Reads the layers of a label file through pyogrio, with a spatial filter and --label-filter."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from shapely import GeometryType

from aoa.trainers.data.vectors.classes import suggest_road_filter
from aoa.trainers.data.vectors.formats import ROAD_NAME_PATTERN, VECTOR_FORMAT_NAMES, create_gdal_name
from aoa.trainers.errors import InputError

LAYER_FIELD = "layer_name"  # in --label-filter, the name of a GeoPackage layer
SQL_TOKEN_PATTERN = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|\w+""")
CRS_FILE_PATTERN = re.compile(r'(?i)((grids|init|file)=|(GRIDS"|PARAMETERFILE\["[^"]*"),\s*")"*[^\s"]*[/\\]')
MAX_SAMPLED_FEATURES, MAX_FIELDS_SHOWN, MAX_VALUES_SHOWN = 10_000, 20, 6


class MissingFieldError(InputError):
    """--label-filter names a field that a GeoPackage layer lacks."""


@dataclass(frozen=True)
class Layer:
    """One layer of a label file. `crs` is None if it declares none, and `bounds` is that of all its features."""

    path: Path
    gdal_name: str
    name: str
    crs: CRS | None
    bounds: tuple[float, ...]
    fields: tuple[str, ...]
    text_fields: tuple[str, ...]

    @property
    def is_geopackage(self) -> bool:
        return self.path.suffix.lower() == ".gpkg"

    def read_parts(self, area: shapely.Geometry, label_filter: str | None) -> np.ndarray:
        """Return the valid 2-D points, lines and polygons of the features in `area` that match `label_filter`."""
        # A field that is not read is null in the filter.
        fields = (
            [name for name in self.fields if name.lower() in label_filter.lower()] if label_filter else self.text_fields
        )
        with _translate_errors(self.path):
            try:
                where = self._rewrite_filter(label_filter)
                metadata, _, wkb, columns = self._read(mask=area, where=where, columns=list(fields), force_2d=True)
            except (ValueError, DataLayerError) as error:
                if label_filter is None:
                    raise
                raise (MissingFieldError if "no such column" in str(error) else InputError)(
                    f'--label-filter "{label_filter}" is not a valid WHERE clause for {self.path}. Check the field '
                    f"names, and put text in straight 'single' quotes. {self.describe_fields()}"
                ) from error
            if not label_filter and (
                clause := suggest_road_filter(dict(zip(metadata["fields"], columns, strict=True)))
            ):
                raise InputError(
                    f'{self.path} has roads and other classes. Select the roads, as in --label-filter "{clause}". '
                    + self.describe_fields()
                )
            parts = _explode_collections(shapely.from_wkb(wkb, on_invalid="fix"))
            coordinates, indices = shapely.get_coordinates(parts, return_index=True)
            parts = np.delete(parts, indices[~np.isfinite(coordinates).all(axis=1)])
            polygons = np.flatnonzero(shapely.get_type_id(parts) == GeometryType.POLYGON)
            invalid = polygons[~shapely.is_valid(parts[polygons])]
            repaired = shapely.make_valid(parts[invalid], method="structure", keep_collapsed=False)
        return np.concatenate([np.delete(parts, invalid), _explode_collections(repaired)])

    def describe_fields(self) -> str:
        """Return a sentence with the fields and their most frequent values, from which to write --label-filter."""
        with _translate_errors(self.path):
            metadata, _, _, columns = self._read(read_geometry=False, max_features=MAX_SAMPLED_FEATURES)
        descriptions = []
        for field, column in list(zip(metadata["fields"], columns, strict=True))[:MAX_FIELDS_SHOWN]:
            counts = Counter(f"{value!r:.40}" for value in column.tolist() if value is not None)
            values = [value for value, _ in counts.most_common(MAX_VALUES_SHOWN)]
            values += ["..."] * (len(counts) > MAX_VALUES_SHOWN)
            descriptions.append(field if column.dtype.kind == "f" else f"{field} ({', '.join(values)})")
        return f"The layer {self.name!r} has the fields: {', '.join(descriptions) or 'none'}."

    def _read(self, **options: Any) -> Any:
        return pyogrio.raw.read(self.gdal_name, layer=self.name if self.is_geopackage else 0, **options)

    def _rewrite_filter(self, label_filter: str | None) -> str | None:
        """Substitute LAYER_FIELD, and keep SQLite from reading an unknown "field" as text."""

        def rewrite_token(token: re.Match[str]) -> str:
            name = token[0].strip('"')
            if name.lower() == LAYER_FIELD and LAYER_FIELD not in map(str.lower, self.fields):
                return "'" + self.name.replace("'", "''") + "'"
            return token[0] if name == token[0] else "`" + name.replace("`", "``") + "`"

        if label_filter is None or not self.is_geopackage:
            return label_filter
        return SQL_TOKEN_PATTERN.sub(rewrite_token, label_filter)


def open_layers(path: Path, label_filter: str | None) -> list[Layer]:
    """Return the nonempty layers of `path` that may hold roads.

    Raises:
        InputError: If the file is unreadable, or if neither `label_filter` nor a name selects among its layers.
    """
    with _translate_errors(path):
        gdal_name = create_gdal_name(path)
        names: list[str | int] = [0]
        if path.suffix.lower() == ".gpkg":
            tables = [(name, kind) for name, kind in pyogrio.list_layers(gdal_name) if kind]
            names = [name for name, kind in tables if "Point" not in kind] or [name for name, _ in tables]
        layers = []
        for name in names:
            info = pyogrio.read_info(gdal_name, layer=name, force_feature_count=True, force_total_bounds=True)
            if info["features"] and (bounds := info["total_bounds"]):
                crs = _parse_crs(path, info["crs"], bounds)
                fields, text_fields = tuple(info["fields"]), tuple(info["fields"][info["dtypes"] == "object"])
                layers.append(Layer(path, gdal_name, info["layer_name"], crs, bounds, fields, text_fields))
    if len(layers) < 2 or LAYER_FIELD in (label_filter or "").lower():
        return layers
    road_layers = [layer for layer in layers if ROAD_NAME_PATTERN.search(layer.name)]
    if not road_layers and label_filter is None:
        raise InputError(
            f"{path} has the layers {', '.join(repr(layer.name) for layer in layers)}. Select the roads, as in "
            f"--label-filter \"{LAYER_FIELD} = '{layers[0].name}'\"."
        )
    return road_layers or layers


def _parse_crs(path: Path, text: str | None, bounds: tuple[float, ...]) -> CRS | None:
    if not text or re.match(r'(?i)\w+\["Undefined', text):  # a GeoPackage's placeholders
        return None
    if CRS_FILE_PATTERN.search(text):
        raise InputError(f"The CRS of {path} refers to another file. Save the labels in a CRS with an EPSG code.")
    crs = CRS.from_user_input(text)
    # GeoJSON without a "crs" member is in degrees by definition, but scripts also write projected coordinates to it.
    is_out_of_range = (np.abs(bounds) > [360, 180, 360, 180]).all()
    return None if crs.is_geographic and is_out_of_range else crs


def _explode_collections(geometries: np.ndarray) -> np.ndarray:
    while (is_collection := shapely.get_type_id(geometries) >= GeometryType.MULTIPOINT).any():
        geometries = np.concatenate([geometries[~is_collection], shapely.get_parts(geometries[is_collection])])
    return geometries[~shapely.is_missing(geometries) & ~shapely.is_empty(geometries)]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert read errors into an InputError, and silence GDAL's warnings on the geometries that are repaired."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except (DataSourceError, DataLayerError, shapely.errors.ShapelyError, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as {VECTOR_FORMAT_NAMES}: {str(error).rstrip('.')}.") from error
