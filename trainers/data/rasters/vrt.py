"""The source files of a VRT, which must all be local."""

import os
from pathlib import Path
from xml.etree import ElementTree

from aoa.trainers.errors import InputError

MAX_NESTING_DEPTH = 16
SOURCE_TAGS = {"sourcefilename", "sourcedataset"}
SUPPORTED_SUBCLASSES = {
    "vrtsourcedrasterband",
    "vrtderivedrasterband",
    "vrtwarpeddataset",
    "vrtwarpedrasterband",
    "vrtpansharpeneddataset",
    "vrtpansharpenedrasterband",
}
# These run code, open further files, or change how source paths resolve.
UNSUPPORTED_TAGS = {"pixelfunctioncode", "geoloctransformer", "dempath", "arraysource", "verticalshiftgrids"}


def is_vrt(path: Path) -> bool:
    """Return whether `path` has the suffix of a VRT."""
    return path.suffix.lower() == ".vrt"


def find_vrt_sources(path: Path) -> list[Path]:
    """Return the files that the VRT `path` reads, including nested VRTs and their sources.

    Raises:
        InputError: If a source is not a local file, or the VRT is malformed, cyclic or of an unsupported kind.
    """
    sources: dict[Path, None] = {}

    def visit_vrt(vrt_path: Path, depth: int) -> None:
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"{path} refers to itself, or nests more than {MAX_NESTING_DEPTH} VRT files.")
        for source in _parse_sources(vrt_path):
            if is_vrt(source) and source not in sources:
                visit_vrt(source, depth + 1)
            sources[source] = None

    visit_vrt(path, 0)
    return list(sources)


def _parse_sources(path: Path) -> list[Path]:
    try:
        text = path.read_text("utf-8-sig")
        if "<!" in text.replace("<!--", ""):
            raise InputError(f"{path} has a DOCTYPE or CDATA section, which is not supported in a VRT.")
        root = ElementTree.fromstring(text, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True)))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read as a VRT: {error}.") from error
    directory = path.resolve().parent
    sources = []
    for element in root.iter():
        # GDAL ignores case and namespaces, and accepts a setting as an attribute or as a child element.
        tag = str(element.tag).rpartition("}")[2].lower()
        attributes = {name.lower(): value for name, value in element.attrib.items()}
        settings = attributes | {tag: element.text or ""}
        unsupported = (UNSUPPORTED_TAGS & settings.keys()) | (SOURCE_TAGS & attributes.keys())
        if settings.get("subclass", "vrtsourcedrasterband").lower() not in SUPPORTED_SUBCLASSES:
            unsupported.add(settings["subclass"])
        if attributes.get("key", "").upper() == "ROOT_PATH" or (tag in SOURCE_TAGS and len(element)):
            unsupported.add(tag)
        if unsupported:
            raise InputError(f"{path} uses {min(unsupported)}, which is not supported. Convert it to a GeoTIFF.")
        is_remote = any(value.lstrip().lower().startswith(("http:", "https:", "/vsi")) for value in settings.values())
        if tag in SOURCE_TAGS or (is_remote and tag.endswith(("srs", "projection"))):
            name = settings[tag].lstrip()
            source = directory / name if attributes.get("relativetovrt", "0") == "1" else Path(name).absolute()
            is_connection_string = ":" in os.path.splitdrive(name)[1].partition("/")[0]
            if is_remote or is_connection_string or not os.path.isfile(source):  # noqa: PTH113 (Path raises on long names)
                raise InputError(f"{path} refers to {name}, which is not a local file. A VRT may use local files only.")
            sources.append(source)
    return list(dict.fromkeys(sources))
