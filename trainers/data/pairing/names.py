"""Parses a path into words that name a role (`sat`, `masks`), a split (`train`) or the scene."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(["val", "valid", "validation"], "val")
# The evidence that each word, or its plural, gives for a mask.
ROLE_WEIGHTS = dict.fromkeys(["mask", "label", "gt", "groundtruth", "annotation"], 4)
ROLE_WEIGHTS |= dict.fromkeys(["map", "truth", "target", "lbl", "msk", "ann", "seg", "segmentation"], 1)
ROLE_WEIGHTS |= dict.fromkeys(["road", "ground"], 0)
ROLE_WEIGHTS |= dict.fromkeys(["image", "imagery", "img", "sat", "satellite", "input"], -1)
ROLE_WEIGHTS |= {f"{word}s": weight for word, weight in ROLE_WEIGHTS.items()}
WORD_PATTERN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")


@dataclass(frozen=True)
class ParsedFile:
    """A raster file and what its path says."""

    path: Path
    name: str  # relative to the directory that was searched
    stem: str
    split: str | None
    key: str  # the path without role and split words
    mask_score: int  # of two files with one key, the mask has the higher score


def split_words(text: str) -> list[str]:
    """Return the numbers and case-folded words of `text`."""
    return [word.casefold() for word in WORD_PATTERN.findall(text)]


def join_key(words: list[str]) -> str:
    """Join `words` without the role words. Numbers are delimited, so that 1 never matches a part of 11."""
    return "".join(f"<{word}>" if word.isdigit() else word for word in words if word not in ROLE_WEIGHTS)


def is_in_mask_directory(file: ParsedFile) -> bool:
    """Return whether the directories of `file`, without its stem, name it a mask."""
    return sum(ROLE_WEIGHTS.get(word, 0) for word in split_words(file.name.rpartition("/")[0])) > 0


def parse_path(path: Path, relative_name: str) -> ParsedFile:
    """Parse `relative_name`, the part of `path` below the searched directory."""
    name = unicodedata.normalize("NFC", relative_name)
    directories, _, stem = name.rpartition(".")[0].rpartition("/")
    words = split_words(directories)
    split = next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)
    words = [word for word in words if word not in SPLIT_WORDS] + split_words(stem)
    return ParsedFile(path, name, stem, split, join_key(words), sum(ROLE_WEIGHTS.get(word, 0) for word in words))
