"""What a run stores about the scenes that trained or chose its model, to recognize them in other data."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from aoa.trainers.data.dataset import Scenes
from aoa.trainers.data.overlap.disjoint_sets import DisjointSets
from aoa.trainers.data.overlap.extents import Extents
from aoa.trainers.data.overlap.graph import OverlapGraph
from aoa.trainers.data.overlap.signatures import ANCHOR_LENGTH, compute_anchors, compute_descriptor, match_descriptors

ANCHOR_PERIOD = 8
PIXELS_PER_ANCHOR = 1024
MIN_ANCHORS_PER_SCENE = 128
MAX_ANCHOR_COUNT = 1 << 20  # 20 MB
MAX_HASH_REPEATS = 8
SCAN_PIXEL_COUNT = 1 << 20  # per strip


@dataclass(frozen=True, eq=False)
class SeenScenes:
    """The extents and content signatures of scenes. No image can be reconstructed from them."""

    frames: np.ndarray
    corners: np.ndarray
    shapes: np.ndarray
    digests: np.ndarray
    descriptors: np.ndarray
    anchor_hashes: np.ndarray
    anchor_positions: np.ndarray  # (anchors, 3): scene, row and column, sorted by scene

    @classmethod
    def create(cls, splits: Sequence[Scenes], selection: np.ndarray | slice = slice(None)) -> "SeenScenes":
        """Compute the signatures of the scenes in `splits`, or of those whose indices are in `selection`."""
        extents = Extents.concatenate([scenes.get_extents() for scenes in splits])
        extents = Extents(extents.frames[selection], extents.corners[selection], extents.shapes[selection])
        all_scenes = [scene for scenes in splits for scene in scenes]
        budgets = np.maximum(extents.shapes.prod(axis=1) / PIXELS_PER_ANCHOR, MIN_ANCHORS_PER_SCENE)
        budgets *= min(1, MAX_ANCHOR_COUNT / budgets.sum())
        descriptors, hashes, positions = [], [], []
        for index, scene_index in enumerate(np.arange(len(all_scenes))[selection]):
            image, labels = map(np.asarray, all_scenes[scene_index])
            descriptors.append(compute_descriptor(image, labels))
            height = len(labels)
            rows = np.arange(0, height, np.clip(height // 16, 1, 32))
            scene_hashes, scene_positions = compute_anchors(image, rows, ANCHOR_PERIOD)
            step = max(1, int(np.ceil(len(scene_hashes) / budgets[index])))
            hashes.append(scene_hashes[::step].copy())
            positions.append(np.insert(scene_positions[::step], 0, index, axis=1))
        digests = np.array([digest for scenes in splits for digest in scenes.digests], bytes)[selection]
        signatures = digests, np.array(descriptors), np.concatenate(hashes), np.concatenate(positions)
        return cls(extents.frames, extents.corners, extents.shapes, *signatures)

    @classmethod
    def load(cls, path: Path) -> "SeenScenes":
        """Read the file `path`, which holds the result of `serialize`."""
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return cls(*(arrays[field.name] for field in fields(cls)))

    def serialize(self) -> bytes:
        """Return the content of an .npz file."""
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        return buffer.getvalue()

    def select(self, is_selected: np.ndarray) -> "SeenScenes":
        """Return the scenes for which the boolean array `is_selected` is true."""
        has_anchor = is_selected[self.anchor_positions[:, 0]]
        positions = self.anchor_positions[has_anchor]
        positions[:, 0] = (np.cumsum(is_selected) - 1)[positions[:, 0]]
        per_scene = (self.frames, self.corners, self.shapes, self.digests, self.descriptors)
        frames, corners, shapes, digests, descriptors = (values[is_selected] for values in per_scene)
        return SeenScenes(frames, corners, shapes, digests, descriptors, self.anchor_hashes[has_anchor], positions)

    def concatenate(self, other: "SeenScenes") -> "SeenScenes":
        """Return these scenes followed by those of `other`."""
        joined = SeenScenes(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))
        joined.anchor_positions[len(self.anchor_positions) :, 0] += len(self.shapes)
        return joined

    def match(self, scenes: Scenes) -> np.ndarray:
        """Return for each of `scenes` whether it shares ground or content with a seen scene."""
        seen_count = len(self.shapes)
        extents = Extents.concatenate([Extents(self.frames, self.corners, self.shapes), scenes.get_extents()])
        is_match = OverlapGraph([extents]).find_overlaps(np.arange(len(extents.shapes)) < seen_count)[seen_count:] >= 0
        is_match |= np.isin(np.array(scenes.digests, bytes), self.digests)

        descriptors = np.concatenate([self.descriptors, [compute_descriptor(*scene) for scene in scenes]])
        duplicates = DisjointSets(len(descriptors))
        for index, _, other_index, _ in match_descriptors(descriptors, extents.shapes):
            duplicates.merge_sets(index, other_index)
        seen_roots = {duplicates.find_root(index) for index in range(seen_count)}
        is_match |= [duplicates.find_root(seen_count + index) in seen_roots for index in range(len(scenes))]

        order = np.argsort(self.anchor_hashes, kind="stable")
        anchors = self.anchor_hashes[order], self.anchor_positions[order]
        scene_bounds = np.searchsorted(self.anchor_positions[:, 0], np.arange(seen_count + 1))
        for index in np.flatnonzero(~is_match).tolist():
            image = np.asarray(scenes[index][0])
            for (scene, row, column), vote_count in _count_votes(image, *anchors).items():
                if vote_count >= 2 and not is_match[index]:
                    # A shared logo accounts for only a few of the anchors that the offset puts inside `image`.
                    positions = self.anchor_positions[scene_bounds[scene] : scene_bounds[scene + 1], 1:] - [row, column]
                    limits = image.shape[0] - 1, image.shape[1] - ANCHOR_LENGTH
                    is_match[index] = 2 * vote_count >= ((positions >= 0) & (positions <= limits)).all(axis=1).sum()
        return is_match


def _count_votes(image: np.ndarray, sorted_hashes: np.ndarray, sorted_positions: np.ndarray) -> Counter:
    """Count the stored anchors that `image` contains, by (seen scene, row offset, column offset)."""
    votes: Counter = Counter()
    height, width = image.shape[:2]
    for rows in np.array_split(np.arange(height), min(height, 1 + height * width // SCAN_PIXEL_COUNT)):
        hashes, positions = compute_anchors(image, rows, ANCHOR_PERIOD)
        indices = np.searchsorted(sorted_hashes, hashes)
        for _ in range(MAX_HASH_REPEATS):
            is_equal = indices < len(sorted_hashes)
            is_equal[is_equal] = sorted_hashes[indices[is_equal]] == hashes[is_equal]
            hashes, positions, indices = hashes[is_equal], positions[is_equal], indices[is_equal]
            votes.update(map(tuple, (sorted_positions[indices] - np.insert(positions, 0, 0, axis=1)).tolist()))
            indices += 1
    return votes
