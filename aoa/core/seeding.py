"""Per-trial random streams, so that no trial depends on the process that samples it or on the time."""

from __future__ import annotations

import zlib

import numpy as np


def create_seed_sequence(seed: int, trial_number: int, label: str = "") -> np.random.SeedSequence:
    """Derive an independent seed sequence.

    Args:
        seed: The seed of the study.
        trial_number: The trial, or the evaluation index, that uses the sequence.
        label: Separates the streams of one trial. It is hashed, so renaming it changes seeded results.
    """
    return np.random.SeedSequence([seed, trial_number, zlib.crc32(label.encode(errors="backslashreplace"))])


def create_rng(seed: int, trial_number: int, label: str = "") -> np.random.Generator:
    """Return a generator for `create_seed_sequence(seed, trial_number, label)`."""
    return np.random.default_rng(create_seed_sequence(seed, trial_number, label))
