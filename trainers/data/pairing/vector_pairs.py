"""Pairs images with vector label files: one for each scene, one for each directory, or one for all."""

from collections.abc import Sequence

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.conventions import drop_alternatives, drop_auxiliary_files
from aoa.trainers.data.pairing.listing import CONTACT_SHEET_FILE, UNSUPPORTED_REASON, Listing, is_contact_sheet
from aoa.trainers.data.pairing.matching import Match
from aoa.trainers.data.pairing.names import SPLIT_WORDS, ParsedFile, split_words
from aoa.trainers.data.vectors.formats import ROAD_NAME_PATTERN, find_vector_sidecars

MIN_MASK_SCORE = 3  # a word such as "mask", as opposed to "map"
BOUNDARY_WORDS = {"aoi", "boundary", "boundaries", "extent", "footprint", "footprints", "index"}


def select_label_files(labels: Listing, images: Sequence[ParsedFile], *, is_explicit: bool) -> Listing:
    """Skip the files of `labels` whose names say less about roads than others do, unless --masks `is_explicit`."""
    labels = drop_alternatives(labels)
    if is_explicit:
        return labels

    image_stems = {image.key: image.stem for image in images if image.key}

    def rank_file(file: ParsedFile) -> tuple[bool, ...]:
        name = file.name.replace(image_stems.get(file.key, ""), "")  # a scene may be named "main_street"
        is_boundary = not BOUNDARY_WORDS.isdisjoint(split_words(name.rpartition("/")[2]))
        is_road = ROAD_NAME_PATTERN.search(name) is not None
        return is_road, file.mask_score >= MIN_MASK_SCORE, not is_boundary

    best_rank = max(map(rank_file, labels.files))
    files = [file for file in labels.files if rank_file(file) == best_rank]
    reason = f"{files[0].name} is named as road labels, and this file is not"
    return Listing(
        files,
        labels.skipped + [SkippedFile(file.path, reason) for file in labels.files if rank_file(file) != best_rank],
    )


def select_images(images: Listing, *, is_explicit: bool) -> Listing:
    """Skip the contact sheets among `images` and, unless --images `is_explicit`, raster masks and auxiliary files."""
    result = Listing([], list(images.skipped))
    for file in images.files:
        if file.path.name == CONTACT_SHEET_FILE or is_contact_sheet(file.path):
            continue
        if file.mask_score >= MIN_MASK_SCORE and not is_explicit:
            result.skipped.append(SkippedFile(file.path, "mask outside --masks"))
        else:
            result.files.append(file)
    result = drop_alternatives(result)
    primary = drop_auxiliary_files(result)
    return primary if primary.files and not is_explicit else result


def merge_skipped_files(images: Listing, labels: Listing) -> list[SkippedFile]:
    """Return the files that neither listing reads, without the sidecars of the label files."""
    used_paths = {file.path for file in images.files + labels.files}
    used_paths.update(sidecar for file in labels.files for sidecar in find_vector_sidecars(file.path))
    # Each listing reports the files of the other as unsupported, so another reason takes precedence.
    skipped = sorted(images.skipped + labels.skipped, key=lambda file: file.reason != UNSUPPORTED_REASON)
    return sorted(file for path, file in {file.path: file for file in skipped}.items() if path not in used_paths)


def match_shared_files(images: Sequence[ParsedFile], labels: Sequence[ParsedFile]) -> list[Match] | None:
    """Match each image with the only label file of its split, or of its nearest directory that has any.

    Returns:
        None if that is ambiguous for an image, or if it leaves a label file unused.
    """
    labels_by_directory: dict[object, list[ParsedFile]] = {}
    for file in labels:
        for directory in file.path.absolute().parents:
            labels_by_directory.setdefault(directory, []).append(file)
    matches = []
    for image in images:
        directories = image.path.absolute().parents
        nearest = next((labels_by_directory[path] for path in directories if path in labels_by_directory), labels)
        if len(nearest) > 1 and image.split:
            nearest = [
                file for file in nearest if image.split in (file.split, *map(SPLIT_WORDS.get, split_words(file.stem)))
            ]
        if len(nearest) != 1:
            return None
        matches.append((image, nearest[0]))
    return matches if len({file for _, file in matches}) == len(labels) else None
