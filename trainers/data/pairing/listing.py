"""Lists the files of a directory or pattern, and accounts for every file that is not read."""

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.names import ParsedFile, parse_path
from aoa.trainers.data.rasters import FORMAT_NAMES
from aoa.trainers.data.vectors.formats import VECTOR_FORMAT_NAMES, VECTOR_SUFFIXES, is_geojson
from aoa.trainers.data.visualization import CONTACT_SHEET_TITLE
from aoa.trainers.errors import InputError

CONTACT_SHEET_FILE = "contact-sheet.png"
UNSUPPORTED_REASON = "not a supported image format"
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", ".DS_Store", "Thumbs.db", "desktop.ini"}
SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".prj", ".rpb", "_rpc.txt", ".wld", ".tfw", ".pgw", ".jgw", ".j2w")


@dataclass
class Listing:
    """The `files` of supported formats that a search found, and the others."""

    files: list[ParsedFile] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def format_skipped_files(skipped: Sequence[SkippedFile]) -> list[str]:
    """Return one line per directory and reason, which together name every file in `skipped`."""
    names = defaultdict(list)
    for file in skipped:
        names[file.path.parent, file.reason].append(file.path.name)
    return [f"Skipped in {directory} ({reason}): {', '.join(group)}" for (directory, reason), group in names.items()]


def is_contact_sheet(path: Path) -> bool:
    """Return whether `check-data` wrote the file `path`."""
    if path.suffix.lower() != ".png" or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return b"tEXtTitle\0" + CONTACT_SHEET_TITLE.encode() in file.read(512)


def list_directory(directory: Path, suffixes: Collection[str]) -> Listing:
    """List the files in and below `directory`. Those with one of `suffixes` are rasters."""
    return _classify_files(_walk_directory(directory, "", frozenset()), suffixes)


def list_selection(selection: str | None, data: Path | None, option: str, suffixes: Collection[str]) -> Listing:
    """List the directory, file or pattern `selection` of `option`, which is searched inside `data` first."""
    pattern = Path(selection or ".").expanduser()
    searches = [(Path(), pattern)]
    formats = FORMAT_NAMES + f", {VECTOR_FORMAT_NAMES}" * VECTOR_SUFFIXES.issubset(suffixes)
    if data and not pattern.is_absolute():
        # The last search finds a name that recurs in each scene's or city's directory.
        searches = [(data, pattern), *searches, (data, "**" / pattern)]
    for base, relative_path in searches:
        path = base / relative_path
        if path.is_dir():
            listing = list_directory(path, suffixes)
        elif path.exists():
            listing = Listing([parse_path(path, path.name)])
        else:
            listing = _classify_files(_expand_pattern(base, relative_path), suffixes)
        if listing.files:
            return listing
        if path.exists():
            examples = "".join(f" {line}." for line in format_skipped_files(listing.skipped[:3]))
            raise InputError(f"{path} has no {formats} files.{examples}")
    raise InputError(f"{option} {selection} does not exist, or matches no {formats} file.")


def _expand_pattern(base: Path, pattern: Path) -> Iterator[tuple[Path, str]]:
    """Yield the matching files or, if no file matches, those in the matching directories."""
    prefix = Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    if prefix == pattern:
        return
    root = base / prefix
    try:
        matches = sorted(root.glob(str(pattern.relative_to(prefix))))
    except ValueError as error:
        raise InputError(f"{pattern} is not a valid pattern: {error}.") from None
    files = [path for path in matches if not path.is_dir()]
    yield from ((path, path.relative_to(root).as_posix()) for path in files)
    matched = set(matches)
    for directory in [] if files else (path for path in matches if matched.isdisjoint(path.parents)):
        yield from _walk_directory(directory, f"{directory.relative_to(root).as_posix()}/", frozenset())


def _walk_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[Path, str]]:
    """Yield the path and relative name of every file, and of every hidden directory instead of its files."""
    if (real_path := directory.resolve()) in ancestors:  # a cycle of symbolic links
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"The directory {directory} cannot be read: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith(".") and entry.name not in SYSTEM_NAMES:
            yield from _walk_directory(directory / entry.name, f"{prefix}{entry.name}/", ancestors | {real_path})
        else:
            yield directory / entry.name, prefix + entry.name


def _classify_files(entries: Iterable[tuple[Path, str]], suffixes: Collection[str]) -> Listing:
    listing = Listing()
    for path, relative_name in entries:
        name = path.name
        if name in SYSTEM_NAMES or name.startswith("._") or name.lower().endswith(SIDECAR_SUFFIXES):
            continue
        if name.startswith("."):
            listing.skipped.append(SkippedFile(path, "hidden"))
        elif (suffix := name[name.rfind(".") :].lower()) in suffixes and (suffix != ".json" or is_geojson(path)):
            listing.files.append(parse_path(path, relative_name))
        else:
            listing.skipped.append(SkippedFile(path, UNSUPPORTED_REASON))
    return listing
