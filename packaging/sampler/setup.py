"""Copies the repository's `aoa/` to `src/` before each build.

An sdist cannot contain files outside its project directory, and a clone on Windows has no symbolic links by default.
"""

import shutil
from pathlib import Path

from setuptools import setup

REPOSITORY = Path("../..")
EXCLUDED_NAMES = ("search_spaces", "studies", "trainers", "__pycache__")

if not Path("PKG-INFO").exists():  # An unpacked sdist already contains the copy.
    for directory in ("src", "build"):  # They may hold modules that the repository no longer has.
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(REPOSITORY / "aoa", "src/aoa", ignore=shutil.ignore_patterns(*EXCLUDED_NAMES))
    shutil.copyfile(REPOSITORY / "LICENSE", "LICENSE")

setup()
