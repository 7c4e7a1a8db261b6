"""Determines which files are images, which are their masks, and which split the user gave them."""

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.images import find_images
from aoa.trainers.data.pairing.listing import CONTACT_SHEET_FILE, format_skipped_files, is_contact_sheet
from aoa.trainers.data.pairing.pairs import Pairing, find_pairs

__all__ = [
    "CONTACT_SHEET_FILE",
    "Pairing",
    "SkippedFile",
    "find_images",
    "find_pairs",
    "format_skipped_files",
    "is_contact_sheet",
]
