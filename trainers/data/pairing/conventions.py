"""The naming conventions of annotation tools and public data sets."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.listing import Listing
from aoa.trainers.data.pairing.names import ParsedFile, parse_path, split_words

# Endings of directory names or stems that hold versions of the same content. The first one present is read.
ALTERNATIVES = [
    # Pascal VOC, CVAT and LabelMe
    [f"Segmentation{kind}{form}" for kind in ("Class", "Object") for form in ("PNG", "", "Raw", "Visualization")],
    ["label", "label_viz"],  # LabelMe
    ["masks_machine", "masks_human", "masks_instances"],  # Supervisely
    ["_gtFine_labelIds", "_gtFine_labelTrainIds", "_gtFine_color", "_gtFine_instanceIds"],  # Cityscapes
    ["_watershed_mask", "_color_mask"],  # PixelAnnotationTool
    ["RGB-PanSharpen", "MUL-PanSharpen", "MUL", "PAN"],  # SpaceNet
    ["PS-RGB", "PS-RGBNIR", "PS-MS", "MS", "PAN"],
    ["geojson_roads", "geojson_roads_speed"],
]
ALTERNATIVE_ENDINGS = tuple(ending for endings in ALTERNATIVES for ending in endings)
# Files with these words are neither imagery nor labels, unless they pair with each other.
AUXILIARY_WORDS = {"viz", "vis", "visualization", "overlay", "preview", "thumbnail", "thumb", "quicklook", "browse"}
AUXILIARY_WORDS |= {"instance", "color", "colour", "dsm", "ndsm", "dtm", "dem", "ndvi"}
AUXILIARY_WORDS |= {f"{word}s" for word in AUXILIARY_WORDS}
NAME_SUBSTITUTIONS = [
    (re.compile(r"(?i)[._](jpe?g|png|tiff?|jp2|webp)(?=(_[a-z]+)?\.\w+$)"), ""),  # x.jpg.png is the mask of x.jpg
    (re.compile(r"(?i)annot(?=/)"), "_masks"),  # CamVid
    (re.compile(r"leftImg8bit|imgsFine"), "image"),  # Cityscapes
    (re.compile(r"gtFine(_labelIds)?"), "mask"),
]
LABEL_STUDIO_MASK = re.compile(r"task-(\d+)-annotation-")
MAX_TASK_LIST_BYTES = 1 << 30


def drop_alternatives(listing: Listing) -> Listing:
    """Skip the files of which a sibling directory or file holds a preferred version."""
    ranks = [_rank_alternatives(file) for file in listing.files]
    best: dict[tuple[int, str], tuple[int, str]] = {}
    for file_ranks in ranks:
        for group, rank in file_ranks:
            best[group] = min(rank, best.get(group, rank))
    result = Listing([], list(listing.skipped))
    for file, file_ranks in zip(listing.files, ranks, strict=True):
        if preferred := next((best[group][1] for group, rank in file_ranks if rank > best[group]), None):
            result.skipped.append(SkippedFile(file.path, f"{preferred} is read instead"))
        else:
            result.files.append(file)
    return result


def _rank_alternatives(file: ParsedFile) -> list[tuple[tuple[int, str], tuple[int, str]]]:
    """Return ((family, path before the ending), (rank, ending)) for each component with a known ending."""
    ranks, prefix = [], ""
    for component in file.name.rpartition(".")[0].split("/"):
        prefix += f"/{component}"
        if component.endswith(ALTERNATIVE_ENDINGS):
            for family, endings in enumerate(ALTERNATIVES):
                if ending := max(filter(component.endswith, endings), key=len, default=None):
                    ranks.append(((family, prefix.removesuffix(ending)), (endings.index(ending), ending)))
    return ranks


def drop_auxiliary_files(listing: Listing) -> Listing:
    """Skip previews, elevation models and similar files, whose word occurs among images or masks but not both."""
    file_words = [AUXILIARY_WORDS.intersection(split_words(file.name)) for file in listing.files]
    roles = defaultdict(set)
    for file, words in zip(listing.files, file_words, strict=True):
        for word in words:
            roles[word].add(file.mask_score > 0)
    result = Listing([], list(listing.skipped))
    for file, words in zip(listing.files, file_words, strict=True):
        if auxiliary_word := min((word for word in words if len(roles[word]) == 1), default=None):
            result.skipped.append(SkippedFile(file.path, f"auxiliary file, by the word {auxiliary_word!r}"))
        else:
            result.files.append(file)
    return result


def normalize_names(listing: Listing, *, keep_roles: bool) -> list[ParsedFile]:
    """Parse the files again under conventional names. With `keep_roles`, their mask scores stay."""
    task_stems = {}
    if any(LABEL_STUDIO_MASK.match(file.stem) for file in listing.files):
        task_stems = _read_task_stems([file.path for file in listing.skipped if file.path.suffix == ".json"])
    files = []
    for file in listing.files:
        name = file.name
        if task := LABEL_STUDIO_MASK.match(file.stem):
            name = f"{name.rpartition(file.stem)[0]}{task_stems.get(task[1], task[1])}_mask.png"
        for pattern, replacement in NAME_SUBSTITUTIONS:
            name = pattern.sub(replacement, name)
        parsed = replace(parse_path(file.path, name), name=file.name)
        files.append(replace(parsed, mask_score=file.mask_score) if keep_roles else parsed)
    if not keep_roles and all(file.mask_score <= 0 for file in files):
        return [replace(file, mask_score=_has_road_role(file)) for file in files]
    return files


def _has_road_role(file: ParsedFile) -> bool:
    """Return whether the stem ends in "road" or "roads", which names the mask where no other word does."""
    return split_words(file.stem)[-1:] in (["road"], ["roads"])


def _read_task_stems(paths: Sequence[Path]) -> dict[str, str]:
    """Return the image stem of each task ID in the Label Studio JSON or JSON-MIN exports among `paths`."""
    stems = {}
    for path in paths:
        try:
            for task in json.loads(path.read_bytes()) if path.stat().st_size <= MAX_TASK_LIST_BYTES else []:
                stems[str(task["id"])] = PurePosixPath(unquote(task.get("data", task)["image"])).stem
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            continue  # another kind of JSON file
    return stems
