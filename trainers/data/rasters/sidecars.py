"""Files beside a raster that hold its georeferencing or its mask band."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from affine import loadsw

from aoa.trainers.data.rasters.vrt import find_vrt_sources, is_vrt
from aoa.trainers.data.vectors import find_vector_sidecars, is_vector_path
from aoa.trainers.errors import InputError

RPB_FIELDS = {
    "lineoffset": "line_off",
    "sampoffset": "samp_off",
    "latoffset": "lat_off",
    "longoffset": "long_off",
    "heightoffset": "height_off",
    "linescale": "line_scale",
    "sampscale": "samp_scale",
    "latscale": "lat_scale",
    "longscale": "long_scale",
    "heightscale": "height_scale",
    "linenumcoef": "line_num_coeff",
    "linedencoef": "line_den_coeff",
    "sampnumcoef": "samp_num_coeff",
    "sampdencoef": "samp_den_coeff",
}
RPC_COEFFICIENT_COUNT = 20


def find_sidecars(path: Path) -> dict[str, Path]:
    """Return the existing sidecars of `path` by kind: "aux", "mask", "world", "prj" and "rpc"."""
    suffix = path.suffix.lower() or ".tif"
    endings = {
        "aux": (f"{path.suffix}.aux.xml", ".aux.xml"),
        "mask": (f"{path.suffix}.msk",),
        "world": (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld"),
        "prj": (".prj",),
        "rpc": (".rpb", "_rpc.txt", "_RPC.txt", ".rpc"),
    }
    stem = str(path).removesuffix(path.suffix)
    sidecars = {}
    for kind, kind_endings in endings.items():
        candidates = (stem + spelling for ending in kind_endings for spelling in (ending, ending.upper()))
        # os.access is several times faster than Path.exists, and every load calls this for every file.
        if name := next((name for name in candidates if os.access(name, os.F_OK)), None):
            sidecars[kind] = Path(name)
    return sidecars


def find_dependencies(path: Path) -> list[Path]:
    """Return the other files that determine how `path` decodes: its sidecars and, for a VRT, its sources."""
    if is_vector_path(path):
        return find_vector_sidecars(path)
    sources = []
    if is_vrt(path):
        with suppress(InputError):  # opening the file reports the error
            sources = find_vrt_sources(path)
    return [*sources, *find_sidecars(path).values()]


def add_sidecar_georeference(georeference: dict[str, Any], sidecars: dict[str, Path]) -> dict[str, Any]:
    """Return `georeference`, completed by the world file, the .prj file and the RPC file among `sidecars`."""
    from rasterio.crs import CRS

    completed = dict(georeference)
    parsers = {
        "transform": ("world", lambda text: loadsw(text.replace(",", "."))),
        "crs": ("prj", CRS.from_wkt),
        "rpcs": ("rpc", _parse_rpcs),
    }
    for key, (kind, parse_text) in parsers.items():
        if kind in sidecars and not completed.get(key) and not (key == "transform" and completed.get("gcps")):
            if key == "crs" and not (completed.get("transform") or completed.get("gcps")):
                continue  # it belongs to a Shapefile with the same stem
            try:
                completed[key] = parse_text(sidecars[kind].read_text("utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"The {kind} file {sidecars[kind]} cannot be read: {error}") from error
    return completed


def _parse_rpcs(text: str) -> Any:
    """Parse the `lineOffset = 1;` entries of an .RPB file, or the `LINE_OFF: 1 pixels` lines of an _rpc.txt file."""
    from rasterio.rpc import RPC

    fields: dict[str, list[float]] = {name: [] for name in RPB_FIELDS.values()}
    for key, values in re.findall(r"\b(\w+)\s*=\s*\(?([^;=()]*)\)?\s*;", text.lower()):
        if key in RPB_FIELDS:
            fields[RPB_FIELDS[key]] = [float(value) for value in values.split(",")]
    lines = re.findall(r"^[ \t]*([a-z_]+?)(?:_(\d+))?[ \t]*:[ \t]*(\S+)", text.lower(), re.MULTILINE)
    for key, _, value in sorted(lines, key=lambda line: int(line[1] or 0)):
        if key in fields:
            fields[key].append(float(value))
    for name, values in fields.items():
        if len(values) != (expected_count := RPC_COEFFICIENT_COUNT if name.endswith("coeff") else 1):
            raise ValueError(f"{name.upper()} has {len(values)} value(s), expected {expected_count}.")
    return RPC(**{name: values if len(values) > 1 else values[0] for name, values in fields.items()})
