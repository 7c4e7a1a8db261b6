"""Pairs the files of a data directory, or of --images and --masks, and accounts for the remaining files."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.conventions import (
    LABEL_STUDIO_MASK,
    drop_alternatives,
    drop_auxiliary_files,
    normalize_names,
)
from aoa.trainers.data.pairing.listing import (
    CONTACT_SHEET_FILE,
    UNSUPPORTED_REASON,
    Listing,
    is_contact_sheet,
    list_selection,
)
from aoa.trainers.data.pairing.matching import Match, match_by_directory, match_by_key, match_by_path
from aoa.trainers.data.pairing.names import ParsedFile, is_in_mask_directory
from aoa.trainers.data.pairing.vector_pairs import (
    MIN_MASK_SCORE,
    match_shared_files,
    merge_skipped_files,
    select_images,
    select_label_files,
)
from aoa.trainers.data.rasters import RASTER_SUFFIXES, Pair, find_dependencies
from aoa.trainers.data.vectors.formats import (
    OTHER_VECTOR_SUFFIXES,
    VECTOR_FORMAT_NAMES,
    VECTOR_SUFFIXES,
    is_vector_path,
)
from aoa.trainers.errors import InputError

FORMAT_1_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff"}
UNLABELED_REASON = "image in a directory without masks"


@dataclass
class Pairing:
    """The `pairs` in order of name, the `errors` that prevent loading, and the `skipped` files."""

    pairs: list[Pair] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def find_pairs(data: Path | None, images: str | None, masks: str | None, *, is_format_1: bool = False) -> Pairing:
    """Pair each image with its mask or, if there are no raster masks, with a file of vector labels.

    Args:
        data: The data directory.
        images: A directory, file or pattern that selects the images. By default `data`.
        masks: The same for the masks.
        is_format_1: Use only the file formats and rules with which format-1 runs were made.

    Raises:
        InputError: If a selection is empty, or if no file is a mask.
    """
    image_suffixes = FORMAT_1_SUFFIXES if is_format_1 else RASTER_SUFFIXES
    mask_suffixes = image_suffixes if is_format_1 or masks in (None, images) else RASTER_SUFFIXES | VECTOR_SUFFIXES
    image_listing = list_selection(images, data, "--images", image_suffixes)
    mask_listing = image_listing if images == masks else list_selection(masks, data, "--masks", mask_suffixes)
    if masks and (path := mask_listing.files[0].path).suffix.lower() in OTHER_VECTOR_SUFFIXES:
        raise InputError(f"--masks {path} must be a mask or a {VECTOR_FORMAT_NAMES} (.shp). Extract or convert it.")
    vector_files = [file for file in mask_listing.files if is_vector_path(file.path)] if images != masks else []
    if vector_files:
        rasters = [file for file in mask_listing.files if not is_vector_path(file.path)]
        if not rasters:
            return _pair_vector_files(image_listing, mask_listing, images is not None, True)
        skipped = [SkippedFile(file.path, UNSUPPORTED_REASON) for file in vector_files]
        mask_listing = Listing(rasters, mask_listing.skipped + skipped)
    listing, has_roles = _assign_roles(image_listing, mask_listing, images is None and not is_format_1)
    if not is_format_1:
        listing = _drop_vrt_sources(listing)
    is_explicit = bool(images and masks and has_roles)
    pairing, unmatched = _pair_files(listing, has_roles, is_explicit, is_format_1)
    # Only unmatched files are opened, so that a clean directory costs no read.
    unused_paths = {file.path for file in unmatched} | {file.path for file in pairing.skipped}
    if sheets := {path for path in unused_paths if path.name == CONTACT_SHEET_FILE or is_contact_sheet(path)}:
        listing.files = [file for file in listing.files if file.path not in sheets]
        pairing, unmatched = _pair_files(listing, has_roles, is_explicit, is_format_1)
    if not pairing.pairs and not is_format_1 and any(is_vector_path(file.path) for file in mask_listing.skipped):
        labels = list_selection(masks, data, "--masks", RASTER_SUFFIXES | VECTOR_SUFFIXES)
        has_raster_masks = any(
            file.mask_score >= MIN_MASK_SCORE for file in labels.files if not is_vector_path(file.path)
        )
        labels.files = [file for file in labels.files if is_vector_path(file.path)]
        if labels.files and not has_raster_masks:
            return _pair_vector_files(image_listing, labels, images is not None, False)
    if not pairing.pairs and not any(file.mask_score > 0 for file in unmatched):
        raise InputError(
            f"Found {len(unmatched)} image(s) in {images or data}, but no masks. Put them in a parallel directory "
            "such as masks/ or labels/, or select them with --images and --masks."
        )
    return pairing


def _pair_vector_files(images: Listing, labels: Listing, has_images_option: bool, has_masks_option: bool) -> Pairing:
    """Pair `images` with the vector files `labels`: by name like masks or, failing that, as files that they share."""
    images = select_images(_drop_vrt_sources(images), is_explicit=has_images_option)
    labels = select_label_files(labels, images.files, is_explicit=has_masks_option)
    if not images.files:
        raise InputError(f"Found no image for the labels {labels.files[0].path}. Select the images with --images.")
    files = [replace(file, mask_score=score) for score, each in enumerate((images, labels)) for file in each.files]
    listing = Listing(files, merge_skipped_files(images, labels))
    # A file that is named after one scene does not label the others.
    is_named = any(image.key for image, _ in match_by_key(files))
    matches = None if is_named else match_shared_files(images.files, labels.files)
    if matches:
        return _create_pairing(listing, matches)[0]
    pairing, _ = _pair_files(listing, True, False, False)
    if not pairing.pairs:
        raise InputError(
            f"The names of the label files {', '.join(file.name for file in labels.files[:5])} match no image. "
            "Select one file for all scenes with --masks, or name each file after its image."
        )
    return pairing


def _assign_roles(image_listing: Listing, mask_listing: Listing, skip_other_masks: bool) -> tuple[Listing, bool]:
    """Return the files of both selections, and whether the selections determine their roles."""
    image_files, mask_files = image_listing.files, mask_listing.files
    if image_files == mask_files:
        return image_listing, False
    # Where one selection contains the other, the narrower one keeps its files.
    shared_paths = {file.path for file in image_files} & {file.path for file in mask_files}
    if len(image_files) >= len(mask_files):
        image_files = [file for file in image_files if file.path not in shared_paths]
    else:
        mask_files = [file for file in mask_files if file.path not in shared_paths]
    skipped = dict.fromkeys(image_listing.skipped + mask_listing.skipped)
    if skip_other_masks:  # --masks chose one of several mask directories
        other_masks = {file.path for file in image_files if is_in_mask_directory(file)}
        if len(other_masks) < len(image_files):
            skipped |= dict.fromkeys(SkippedFile(path, "mask outside --masks") for path in sorted(other_masks))
            image_files = [file for file in image_files if file.path not in other_masks]
    files = [replace(file, mask_score=0) for file in image_files] + [replace(file, mask_score=1) for file in mask_files]
    selected_paths = {file.path for file in files}
    return Listing(files, [file for file in skipped if file.path not in selected_paths]), True


def _drop_vrt_sources(listing: Listing) -> Listing:
    mosaics = [file.path for file in listing.files if file.path.suffix.lower() == ".vrt"]
    readers = {source.resolve(): path for path in mosaics for source in find_dependencies(path)}
    if not readers:
        return listing
    result = Listing([], list(listing.skipped))
    for file in listing.files:
        if reader := readers.get(file.path.resolve()):
            result.skipped.append(SkippedFile(file.path, f"read through {reader.name}"))
        else:
            result.files.append(file)
    return result


def _pair_files(
    listing: Listing, has_roles: bool, is_explicit: bool, is_format_1: bool
) -> tuple[Pairing, list[ParsedFile]]:
    """Try the rules from the strictest to the most tolerant, and return the first result without errors."""
    if not is_format_1:
        listing = drop_alternatives(listing)
    matches = match_by_path(listing.files)
    if is_explicit and not matches and [file.mask_score for file in listing.files] == [0, 1]:
        matches = [(listing.files[0], listing.files[1])]
    results = [_create_pairing(listing, matches)]
    if is_format_1 or (matches and not results[0][0].errors):
        return results[0]
    normalized = Listing(normalize_names(listing, keep_roles=has_roles), listing.skipped)
    for candidate in (normalized, drop_auxiliary_files(normalized)):
        for match_files in (match_by_path, match_by_directory):
            results.append(_create_pairing(candidate, match_files(candidate.files)))
            if results[-1][0].pairs and not results[-1][0].errors:
                return results[-1]
    return max(results, key=lambda result: len(result[0].pairs))


def _create_pairing(listing: Listing, matches: list[Match]) -> tuple[Pairing, list[ParsedFile]]:
    """Return the pairing for `matches`, with an error or a reason for each unmatched file, and those files."""
    matches = sorted(matches, key=lambda match: match[0].name)
    pairs = [Pair(image.name, image.path, mask.path, image.split) for image, mask in matches]
    pairing = Pairing(pairs, [], list(listing.skipped))
    matched_paths = {file.path for match in matches for file in match}
    unmatched = [file for file in listing.files if file.path not in matched_paths]
    labeled_directories = {image.path.parent for image, _ in matches}
    matched_keys = {(image.split, image.key) for image, _ in matches}
    for file in unmatched:
        if LABEL_STUDIO_MASK.match(file.path.name):
            pairing.errors.append(
                f"{file.path} is a Label Studio mask without an image. Each task needs exactly one mask, and the "
                "project's JSON export must be in the data directory to name the task's image."
            )
        elif (file.split, file.key) in matched_keys:
            pairing.errors.append(f"{file.path} has the same name as another scene's image or mask. Keep one of them.")
        elif file.mask_score > 0:
            pairing.errors.append(f"{file.path} is a mask without an image.")
        elif file.path.parent in labeled_directories or file.split == "train" or not matches:
            pairing.errors.append(f"{file.path} is an image without a mask.")
        else:
            pairing.skipped.append(SkippedFile(file.path, UNLABELED_REASON))
    return pairing, unmatched
