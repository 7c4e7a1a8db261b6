"""Matches images with masks by their paths.

Without role and split words, an image and its mask have the same path, apart from a prefix or suffix that all share.
Format-1 runs were paired by `match_by_path` alone, so its results must not change.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from aoa.trainers.data.pairing.names import ROLE_WEIGHTS, WORD_PATTERN, ParsedFile, join_key, split_words

Match = tuple[ParsedFile, ParsedFile]  # image and mask


def match_by_key(files: Sequence[ParsedFile]) -> list[Match]:
    """Match the `files` that have the same split and key."""
    matches = []
    unmatched = list(files)
    # The most similar stems match first, which keeps apart `x_-1` and `x_1`, whose words are equal.
    for get_stem in (lambda file: file.stem, _strip_role_words, lambda file: None):
        groups = defaultdict(list)
        for file in unmatched:
            groups[file.split, file.key, get_stem(file)].append(file)
        unmatched = []
        for group in groups.values():
            group.sort(key=lambda file: file.mask_score)
            if group[0].mask_score < group[-1].mask_score:
                matches.append((group.pop(0), group.pop()))
            unmatched += group
    return matches


def match_by_path(files: Sequence[ParsedFile]) -> list[Match]:
    """Match `files` by key or, in a split where no key matches, by key without a common affix."""
    matches = match_by_key(files)
    for split in {file.split for file in files} - {image.split for image, _ in matches}:
        images, masks = _separate_roles([file for file in files if file.split == split])
        declared_images = [file for file in images if file.mask_score < 0]  # without strays, which share no affix
        candidates = [_match_without_affixes(each, masks) for each in (images, declared_images)]
        matches.extend(sorted(candidates, key=len, reverse=True)[0])
    return matches


def match_by_directory(files: Sequence[ParsedFile]) -> list[Match]:
    """Match `files` by key, then within each scene's or city's directory, or else by stem across directories."""
    matches = match_by_key(files)
    for depth in range(max((file.name.count("/") for file in files), default=0), 0, -1):
        matched_paths = {file.path for match in matches for file in match}
        subtrees = defaultdict(list)
        for file in files:
            if len(directories := file.name.split("/")[:-1]) >= depth:
                subtrees[tuple(directories[:depth])].append(file)
        for subtree in subtrees.values():
            # Beside matched files, an unmatched image and an unmatched mask are two errors, not a pair.
            if matched_paths.isdisjoint(file.path for file in subtree):
                matches += _match_subtree(*_separate_roles(subtree))
    return matches or _match_by_words(*_separate_roles(files))


def _separate_roles(files: Sequence[ParsedFile]) -> tuple[list[ParsedFile], list[ParsedFile]]:
    return [file for file in files if file.mask_score <= 0], [file for file in files if file.mask_score > 0]


def _match_subtree(images: list[ParsedFile], masks: list[ParsedFile]) -> list[Match]:
    if len(images) == len(masks) == 1:
        image_numbers, mask_numbers = (set(re.findall(r"\d+", file.stem)) for file in (*images, *masks))
        return [(images[0], masks[0])] if image_numbers <= mask_numbers or mask_numbers <= image_numbers else []
    return _match_by_words(images, masks)


def _match_by_words(images: list[ParsedFile], masks: list[ParsedFile]) -> list[Match]:
    """Match by path or by stem, without the words that all images or all masks have, such as a product name."""
    if min(len(images), len(masks)) < 2:
        return []

    def match_text(get_text: Callable[[ParsedFile], str]) -> list[Match]:
        rekeyed = [_remove_common_words(files, get_text) for files in (images, masks)]
        is_unique = all(len({file.key for file in files}) == len(files) for files in rekeyed)
        return _match_without_affixes(*rekeyed) if is_unique else []

    matches = max(match_text(lambda file: file.name.rpartition(".")[0]), match_text(lambda file: file.stem), key=len)
    return [(image, mask) for image, mask in matches if mask.split in (None, image.split) or image.split is None]


def _remove_common_words(files: list[ParsedFile], get_text: Callable[[ParsedFile], str]) -> list[ParsedFile]:
    word_lists = [split_words(get_text(file)) for file in files]
    common_words = set(word_lists[0]).intersection(*word_lists)
    return [
        replace(file, key=join_key([word for word in words if word.isdigit() or word not in common_words]))
        for file, words in zip(files, word_lists, strict=True)
    ]


def _strip_role_words(file: ParsedFile) -> str:
    return WORD_PATTERN.sub(lambda word: "" if word[0].casefold() in ROLE_WEIGHTS else word[0], file.stem).strip("_-. ")


def _match_without_affixes(images: list[ParsedFile], masks: list[ParsedFile]) -> list[Match]:
    """Match keys that differ by an unknown prefix or suffix, which is the same for all files of one role."""
    mask_indices = _index_without_affixes(masks)
    candidates = [
        [(image, masks_by_key[key]) for key, image in images_by_key.items() if key in masks_by_key]
        for images_by_key in _index_without_affixes(images)
        for masks_by_key in mask_indices
    ]
    return max(candidates, key=len)


def _index_without_affixes(files: list[ParsedFile]) -> list[dict[str, ParsedFile]]:
    """Index `files` by their keys: unchanged, and without the common prefix, the common suffix, or both."""
    keys = [re.findall(r"<\d+>|.", file.key) for file in files]
    if len(keys) == 1:
        return [{files[0].key: files[0]}, {"".join(re.findall(r"<\d+>", files[0].key)): files[0]}]
    prefix_length, suffix_length = _get_prefix_length(keys), _get_prefix_length([key[::-1] for key in keys])
    return [
        {"".join(key[start : len(key) - end]): file for key, file in zip(keys, files, strict=True)}
        for start in (0, prefix_length)
        for end in (0, suffix_length)
    ]


def _get_prefix_length(keys: list[list[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*keys, strict=False))))
