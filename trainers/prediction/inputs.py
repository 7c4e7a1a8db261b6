"""Finds the input images and names their results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from aoa.trainers.data.pairing import SkippedFile, find_images
from aoa.trainers.data.rasters import FORMAT_NAMES, RASTER_SUFFIXES, find_dependencies
from aoa.trainers.errors import InputError
from aoa.trainers.prediction.provenance import is_result


@dataclass
class InputListing:
    """The `images` to predict, the `skipped_files` of the input directories, and `errors` in the arguments."""

    images: list[Path] = field(default_factory=list)
    skipped_files: list[SkippedFile] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    sources: dict[Path, list[Path]] = field(default_factory=dict)  # the images that each VRT refers to
    # The VRT that refers to each image that was only found in a directory, such as one band of a stack.
    parent_vrts: dict[Path, Path] = field(default_factory=dict)


def list_inputs(inputs: Sequence[Path]) -> InputListing:
    """Expand the files and directories `inputs` to images, each listed once."""
    listing = InputListing(errors=[] if inputs else ["Name at least one image or directory to predict."])
    images: dict[Path, Path] = {}
    for path in inputs:
        if path.is_dir():
            found_images = _search_directory(path, listing.skipped_files)
            if not found_images:
                listing.errors.append(f"{path} has no {FORMAT_NAMES} images, apart from masks and earlier results.")
            images |= {_resolve_parent(image): image for image in found_images}
        elif os.path.lexists(path):
            images[_resolve_parent(path)] = path
        else:
            listing.errors.append(f"{path} does not exist.")
    listing.skipped_files = [file for file in listing.skipped_files if _resolve_parent(file.path) not in images]

    explicit_paths = set(map(_resolve_parent, inputs))
    for vrt in [image for image in images.values() if image.suffix.lower() == ".vrt"]:
        listing.sources[vrt] = _find_sources(vrt)
        for source in map(_resolve_parent, listing.sources[vrt]):
            if source in explicit_paths or source not in images:
                continue
            if source.with_suffix("") == _resolve_parent(vrt).with_suffix(""):
                listing.skipped_files.append(SkippedFile(images.pop(source), f"predicted through {vrt.name}"))
            else:
                listing.parent_vrts[images[source]] = vrt
    listing.images = list(images.values())
    return listing


def name_results(inputs: Sequence[Path], images: Sequence[Path], errors: list[str]) -> dict[Path, Path]:
    """Return the path of each image's results, relative to the output directory and without a suffix.

    Args:
        inputs: The files and directories that were given.
        images: The images in them. If two have the same stem, all keep their path below the common directory of
            `inputs`; otherwise the name is the stem.
        errors: Receives a message for each pair of images that still have the same name.
    """
    names = {image: Path(image.stem) for image in images}
    # Names are compared without case, because some file systems ignore it.
    if len({image.stem.casefold() for image in images}) < len(images):
        directories = [_strip_anchor(path if path.is_dir() else path.parent) for path in inputs]
        common_length = len(Path(os.path.commonpath(directories)).parts)
        names = {image: Path(*_strip_anchor(image.parent).parts[common_length:], image.stem) for image in images}
    first_images: dict[str, Path] = {}
    for image, name in names.items():
        if (first_image := first_images.setdefault(str(name).casefold(), image)) != image:
            errors.append(f"{first_image} and {image} would both give {name}.tif. Predict them with separate --out.")
    return names


def _search_directory(directory: Path, skipped_files: list[SkippedFile]) -> list[Path]:
    images, non_images = find_images(directory)
    skipped_files += non_images
    results = dict.fromkeys(filter(is_result, images))
    skipped_files += [SkippedFile(path, "an earlier result of aoa-tune") for path in results]
    return [image for image in images if image not in results]


def _find_sources(vrt: Path) -> list[Path]:
    try:
        return [path for path in find_dependencies(vrt) if path.suffix.lower() in RASTER_SUFFIXES]
    except InputError:
        return []  # opening the VRT reports the error, together with those of the other inputs


def _resolve_parent(path: Path) -> Path:
    """A link keeps its own name, which names its result."""
    return path.parent.resolve() / path.name


def _strip_anchor(path: Path) -> Path:
    """Return the absolute `path` without its root and drive, so that any two paths have a common prefix."""
    return Path(*Path(os.path.normpath(path.absolute())).parts[1:])
