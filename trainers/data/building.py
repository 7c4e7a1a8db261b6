"""Builds a cache entry: inspects the pairs, splits them, decodes them, and reports overlap between the splits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from aoa.trainers.data.cache import DATA_SUFFIXES, map_split_files, reserve_space
from aoa.trainers.data.inspection import DatasetInspection, inspect_pairs
from aoa.trainers.data.overlap.content import ContentAlignment, DecodedRegion
from aoa.trainers.data.overlap.extents import Extents, convert_footprints
from aoa.trainers.data.overlap.graph import OverlapGraph
from aoa.trainers.data.packing import flag_road_regions, get_packed_size, get_scene_regions, pack_scenes
from aoa.trainers.data.pairing import Pairing
from aoa.trainers.data.parallel import ProgressCallback, raise_errors
from aoa.trainers.data.source import DataSource
from aoa.trainers.data.splits import SPLITS, SceneRegion, StoredSplit
from aoa.trainers.data.splits.assignment import assign_splits
from aoa.trainers.data.splits.independent import split_independent_scenes


class EntryBuilder:
    """Decodes `pairing` as `source` says into `directory`. Each `build_` method returns the manifest."""

    def __init__(
        self, directory: Path, pairing: Pairing, source: DataSource, progress: ProgressCallback | None
    ) -> None:
        errors = list(pairing.errors)
        self._inspection: DatasetInspection = inspect_pairs(pairing.pairs, source, progress, errors)
        raise_errors(errors)
        reserve_space(directory, get_packed_size(self._inspection))
        self._directory, self._progress = directory, progress
        self._scenes = get_scene_regions(self._inspection)
        shapes = np.array([scene.shape for scene in self._scenes])
        self._footprints = convert_footprints([scene.footprint for scene in self._inspection.scenes], shapes)
        self._alignment = ContentAlignment(shapes)
        self._flag_roads = cache(lambda blocks: flag_road_regions(self._inspection, list(blocks)))

    def build_unsplit(self) -> dict[str, Any]:
        """Put every scene into the test split."""
        return self._pack_regions([replace(scene, split="test") for scene in self._scenes])

    def build_split(self, stored: StoredSplit | None) -> dict[str, Any]:
        """Apply `stored` if it fits the scenes, and otherwise the current rules."""
        if stored and (stored_regions := stored.apply(self._scenes)):
            regions, method = stored_regions, stored.method
        elif stored and stored.is_format_1:
            regions, method = split_independent_scenes(self._scenes, self._detect_roads)
        else:
            return self._build_with_current_rules()
        manifest = self._pack_regions(regions)
        self._compare_content(regions, manifest)
        return manifest | self._describe_split(regions, method)

    def _build_with_current_rules(self) -> dict[str, Any]:
        """Content is compared after decoding, so a second pass is needed only if that changes the split."""
        if all(scene.split != "val" for scene in self._scenes):
            self._alignment.add_identical_files([scene.pair.image for scene in self._inspection.scenes])
        assign = partial(assign_splits, self._scenes, detect_roads=self._detect_roads)
        regions, method = assign(self._get_extent_sets())
        compared_scenes: set[int] = set()
        while True:
            manifest, packed_regions = self._pack_regions(regions), regions
            if not compared_scenes.issuperset(region.scene for region in regions):
                compared_scenes.update(region.scene for region in regions)
                if self._compare_content(regions, manifest):
                    regions, method = assign(self._get_extent_sets())
            if regions == packed_regions:
                return manifest | self._describe_split(regions, method)

    def _detect_roads(self, blocks: list[SceneRegion]) -> list[SceneRegion]:
        return self._flag_roads(tuple(blocks))

    def _get_extent_sets(self) -> list[Extents]:
        return [self._footprints, self._alignment.get_extents()]

    def _pack_regions(self, regions: Sequence[SceneRegion]) -> dict[str, Any]:
        for path in [path for path in self._directory.iterdir() if path.suffix in DATA_SUFFIXES]:
            path.unlink()
        manifest = pack_scenes(self._directory, self._inspection, regions, self._progress)
        for split in SPLITS:
            extents = self._footprints.crop([region for region in regions if region.split == split])
            if (extents.frames != "").any():
                manifest["splits"][split] |= {"frames": extents.frames.tolist(), "corners": extents.corners.tolist()}
        if labels := self._inspection.vector_labels:
            counts = manifest["splits"].values()
            labels.check_road_fraction(
                *(sum(sum(each[name]) for each in counts) for name in ("road_counts", "valid_counts"))
            )
            manifest["label_notes"] = labels.list_notes(self._inspection.scenes)
            manifest["skipped_names"] = labels.skipped_names
        return manifest

    def _compare_content(self, regions: Sequence[SceneRegion], manifest: dict[str, Any]) -> bool:
        """Link the scenes that share pixels, and return whether any link is new."""
        decoded = []
        for split in SPLITS:
            scenes = map_split_files(self._directory, manifest, split)
            for index, region in enumerate(region for region in regions if region.split == split):
                if scenes.valid_counts[index]:
                    image, labels = map(np.asarray, scenes[index])
                    decoded.append(DecodedRegion(region, image, labels, scenes.digests[index]))
        link_count = self._alignment.link_count
        if len(self._scenes) > 1 and decoded:
            self._alignment.add_duplicates(decoded)
            frames = np.unique(self._footprints.frames)
            if len(frames) > 1 or not frames[0]:  # otherwise the footprints already locate every scene
                self._alignment.add_overlaps(decoded)
        return self._alignment.link_count > link_count

    def _describe_split(self, regions: Sequence[SceneRegion], method: str) -> dict[str, Any]:
        graph = OverlapGraph([extents.crop(regions) for extents in self._get_extent_sets()])
        splits = np.array([region.split for region in regions])
        overlaps = []
        for split, earlier_splits in (("val", ["train"]), ("test", ["train", "val"])):
            others = graph.find_overlaps(np.isin(splits, earlier_splits))
            overlaps += [
                (regions[index].name, split, regions[others[index]].name, regions[others[index]].split)
                for index in np.flatnonzero((splits == split) & (others >= 0)).tolist()
            ]
        used_scenes = {region.scene for region in regions}
        return {
            "split_method": method,
            "scene_shapes": [scene.shape for scene in self._scenes],
            "regions": [
                (item.scene, item.rows.start, item.rows.stop, item.columns.start, item.columns.stop, item.split)
                for item in regions
            ],
            "split_overlaps": overlaps,
            "dropped_names": [scene.name for scene in self._scenes if scene.scene not in used_scenes],
        }
