"""The vector formats, their sidecars, and the checks after which GDAL opens no other file and no network address."""

import json
import re
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from aoa.trainers.errors import InputError

VECTOR_SUFFIXES = frozenset({".geojson", ".json", ".gpkg", ".shp"})
OTHER_VECTOR_SUFFIXES = frozenset({".zip", ".dbf", ".kml", ".kmz", ".gml", ".fgb", ".osm", ".pbf", ".parquet"})
VECTOR_FORMAT_NAMES = "GeoJSON, GeoPackage or Shapefile"
SHAPEFILE_SIDECAR_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
MAX_GEOJSON_BYTES = 1 << 30
SHAPEFILE_MAGIC, SQLITE_MAGIC = b"\0\0\x27\x0a", b"SQLite format 3\0"
ROAD_NAME_PATTERN = re.compile(r"(?i)(?<![a-z])(road|street|highway|centerline|centreline)s?(?![a-z])")
CRS_NAME_PATTERN = re.compile(r"(https?://www\.opengis\.net/def/crs/[\w./]+|[\w:., ]+)")
BUILT_IN_TABLE_PATTERN = re.compile(r'(?i)CREATE VIRTUAL TABLE\s+("[^"]*"|\w+)\s+USING\s+(rtree|fts\d)\s*\([^()]*\)')


def is_vector_path(source: object) -> bool:
    """Return whether `source` is a path with the suffix of a vector format."""
    return isinstance(source, Path) and source.suffix.lower() in VECTOR_SUFFIXES


def is_geojson(path: Path) -> bool:
    """Return whether the .json file `path` holds features, as opposed to an annotation tool's export."""
    with suppress(OSError), path.open("rb") as file:
        return re.search(rb'"FeatureCollection"|"features"\s*:\s*\[', file.read(1 << 16)) is not None
    return False


def find_vector_sidecars(path: Path) -> list[Path]:
    """Return the other files that determine the features of `path`."""
    if path.suffix.lower() == ".shp":
        suffixes = (spelling for suffix in SHAPEFILE_SIDECAR_SUFFIXES for spelling in (suffix, suffix.upper()))
        return [sidecar for suffix in suffixes if (sidecar := path.with_suffix(suffix)).exists()]
    # While a GIS has a GeoPackage open, saved edits are in its write-ahead log. Readers create an empty one.
    log_path = Path(f"{path.resolve()}-wal")
    return [log_path] if log_path.is_file() and log_path.stat().st_size else []


def create_gdal_name(path: Path) -> str:
    """Check the content of `path`, and return the name under which GDAL opens it as the format of its suffix.

    GDAL chooses a driver by content, and some drivers follow references to other files and to URLs.

    Raises:
        InputError: If the file has another format, is truncated, or refers to a file or a URL.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file, or is a link to a missing file.")
    name = str(path.resolve() if path.suffix.lower() == ".gpkg" else path.absolute())
    if path.suffix.lower() in (".geojson", ".json"):
        _check_geojson(path)
        return f"GeoJSON:{name}"
    with path.open("rb") as file:
        header = file.read(100)
    (_check_shapefile if path.suffix.lower() == ".shp" else _check_geopackage)(path, header)
    # pyogrio parses a name as a URI with an archive member, unless it names a virtual file system.
    return f"/vsisubfile/0,{name}" if re.search(r"[!;?\t\r\n]", name) else name


def _check_shapefile(path: Path, header: bytes) -> None:
    if not header.startswith(SHAPEFILE_MAGIC):
        raise InputError(f"{path} is not a Shapefile.")
    sidecars = {sidecar.suffix.lower(): sidecar for sidecar in find_vector_sidecars(path)}
    if ".shx" not in sidecars:
        raise InputError(f"{path} has no .shx file. Copy a Shapefile together with its .shx, .dbf and .prj files.")
    declared_sizes = {path: 2 * int.from_bytes(header[24:28])}
    if table_path := sidecars.get(".dbf"):
        with table_path.open("rb") as file:
            record_count, header_size, record_size = struct.unpack("<4xIHH", file.read(12).ljust(12, b"\xff"))
        declared_sizes[table_path] = header_size + record_count * record_size
    for part, size in declared_sizes.items():
        if part.stat().st_size < size:  # GDAL would skip the missing features
            raise InputError(f"{part} is truncated. Copy it again.")


def _check_geopackage(path: Path, header: bytes) -> None:
    import sqlite3

    if not header.startswith(SQLITE_MAGIC):
        raise InputError(f"{path} is not a GeoPackage.")
    uri = f"{path.resolve().as_uri()}?{'mode=ro' if find_vector_sidecars(path) else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.execute("SELECT 1 FROM gpkg_contents LIMIT 0")
            tables = connection.execute(
                "SELECT name, sql FROM sqlite_master WHERE sql LIKE '%virtual%using%'"
            ).fetchall()
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be read as a GeoPackage: {error}.") from error
    for name, sql in tables:
        if re.search(r"(?i)\bvirtual\b", str(sql)) and not BUILT_IN_TABLE_PATTERN.fullmatch(str(sql)):
            raise InputError(f"{path} has the virtual table {name!r}, which may read other files. Export the layer.")


def _check_geojson(path: Path) -> None:
    def check_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
        """Discard the features while they are parsed, which bounds the memory."""
        for key, value in members:
            if type(value) is dict and key.partition("\0")[0].lower() == "crs" and not _is_named_crs(value):
                raise InputError(
                    f'{path} has a "crs" that is not a name such as EPSG:32611, and links are not followed. '
                    "Name the CRS, or save the file as a GeoPackage."
                )
        values = dict(members)
        coordinate = values.get("coordinates")
        while type(coordinate) is list and coordinate:
            coordinate = coordinate[0]
        if type(coordinate) is str and str(values.get("type")).endswith(("LineString", "Polygon")):
            # GDAL would drop the geometry.
            raise InputError(f"{path} has the coordinate {coordinate!r:.40} as text. Write numbers without quotes.")
        return {} if "geometry" in values else values  # not None, which would pass as a null "crs"

    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise InputError(f"{path} is larger than 1 GiB, the limit for GeoJSON. Save it as a GeoPackage.")
    try:
        json.loads(path.read_text("utf-8-sig"), object_pairs_hook=check_object, parse_float=len, strict=False)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which GeoJSON must be. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid GeoJSON: {error}.") from None


def _is_named_crs(crs: dict[str, Any]) -> bool:
    properties = crs.get("properties")
    return (
        crs.keys() == {"type", "properties"}
        and str(crs["type"]).lower() in ("name", "epsg", "ogc")
        and isinstance(properties, dict)
        and all(CRS_NAME_PATTERN.fullmatch(str(value)) for value in properties.values())
    )
