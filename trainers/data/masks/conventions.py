"""What mask values mean, decided once for a data set, since a single tile may lack the values that show it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from aoa.trainers.data.masks.encoding import MaskInspection, inspect_mask
from aoa.trainers.data.masks.values import MISSING, TRANSPARENT
from aoa.trainers.data.parallel import raise_errors, run_parallel
from aoa.trainers.data.rasters import Pair, open_raster

BINARY_ROAD_VALUES = (1, 255, 65535)


class MaskConventions:
    """Revises the inspections of single masks so that each value has one meaning in all of them.

    Args:
        pairs: The scenes.
        masks: The inspection of each scene's mask.
        road_values: The values that mean road, or None to infer them.

    Attributes:
        masks: The revised inspections.
        corrections: One sentence for each decision that reading the files separately would make differently.
    """

    def __init__(
        self, pairs: Sequence[Pair], masks: Sequence[MaskInspection], road_values: tuple[int, ...] | None
    ) -> None:
        self._pairs, self._road_values = pairs, road_values
        self.masks = list(masks)
        self.corrections: list[str] = []
        if any(mask.mask_format.use_palette_colors for mask in masks):
            self.corrections.append("Palette masks are matched with --road-values by color.")
        self._resolve_palettes()
        self._resolve_nodata_values()
        self._resolve_zero_as_nodata()
        self._resolve_transparent_roads()
        self._resolve_faint_masks()
        self._resolve_missing_pixels()
        self._resolve_transparent_pixels()

    def _inspect_again(self, predicate: Callable[[MaskInspection], object], **format_changes: Any) -> None:
        """Inspect the masks that satisfy `predicate` again, with `format_changes` applied to their format."""

        def inspect_index(index: int) -> None:
            with open_raster(self._pairs[index].mask) as raster:
                mask_format = replace(self.masks[index].mask_format, **format_changes)
                self.masks[index] = inspect_mask(raster, mask_format, self._road_values)

        errors: list[str] = []
        indices = [index for index, mask in enumerate(self.masks) if predicate(mask)]
        run_parallel(inspect_index, indices, "Checking masks", None, errors)
        raise_errors(errors)

    def _resolve_palettes(self) -> None:
        """Use colors where one color has different indices, as it has after a PNG optimizer."""

        def depends_on_indices(mask: MaskInspection) -> bool:
            has_distinct_colors = 0 < len(mask.palette_colors) == len(set(mask.palette_colors.values()))
            return has_distinct_colors and bool(self._road_values or mask.is_indexed or mask.foreground_classes[1:])

        entries = {entry for mask in filter(depends_on_indices, self.masks) for entry in mask.palette_colors.items()}
        if len({color for _, color in entries}) < len(entries):
            self._inspect_again(depends_on_indices, use_palette_colors=True)
            self.corrections.append("Palette masks are read by color, because their indices differ between files.")

    def _resolve_nodata_values(self) -> None:
        """Apply a declared no-data value to all masks, unless it is the only candidate for road."""
        for value in {
            value for mask in self.masks if MISSING in mask.counts for value in mask.mask_format.nodata_values
        }:
            self._resolve_nodata_value(value)

    def _resolve_nodata_value(self, value: float) -> None:
        def has_other_road(mask: MaskInspection) -> bool:
            is_noise = (mask.is_shaded and mask.brightness > value / 2) or {1, 254} <= set(mask.classes)
            return not is_noise and bool(set(mask.foreground_classes) - {value})

        if self._road_values is None and value in BINARY_ROAD_VALUES and not any(map(has_other_road, self.masks)):
            # Binary masks that inherited the declaration of their imagery.
            self._inspect_again(lambda mask: value in mask.mask_format.nodata_values, nodata_values=())
        else:
            self._inspect_again(lambda mask: value in mask.classes, nodata_values=(value,))
            self.corrections.append(f"The no-data value {value:g} applies to every mask.")

    def _resolve_zero_as_nodata(self) -> None:
        """Accept 0 as a no-data value only if other classes are the background, as in a land cover map."""
        masks = [mask for mask in self.masks if mask.declares_zero_as_nodata and 0 not in mask.road_classes]
        zero_count = sum(mask.counts.get(0, 0) for mask in masks)
        other_count = sum(
            mask.counts[value] for mask in masks for value in mask.foreground_classes if value not in mask.road_classes
        )
        if 0 < zero_count < other_count:
            self._inspect_again(lambda mask: mask.declares_zero_as_nodata and 0 in mask.classes, nodata_values=(0,))
            self.corrections.append("The declared no-data value 0 marks unlabeled mask pixels.")

    def _resolve_transparent_roads(self) -> None:
        """Find roads that only transparency distinguishes: black on a transparent layer, or a transparent color."""

        def has_transparency(mask: MaskInspection) -> bool:
            return mask.has_alpha_band or mask.has_transparent_color

        layers = list(filter(has_transparency, self.masks))
        if any(mask.road_classes for mask in layers):
            return
        transparent_count = sum(mask.counts.get(TRANSPARENT, 0) for mask in layers)
        is_mostly_transparent = 2 * transparent_count > sum(sum(mask.counts.values()) for mask in layers)
        is_black = not any(mask.foreground_classes for mask in layers)
        if is_mostly_transparent and is_black and 255 in (self._road_values or (255,)):
            self._inspect_again(lambda mask: TRANSPARENT in mask.counts, transparency="as_values")
        elif not any(mask.road_classes for mask in self.masks):
            self._inspect_again(lambda mask: mask.has_transparent_color, transparency="discard")

    def _resolve_faint_masks(self) -> None:
        """Remove the road from a smoothed mask that holds only the soft edge of a road in the next tile."""

        def is_smoothed(mask: MaskInspection) -> bool:
            return mask.is_shaded and not mask.is_color and len(mask.foreground_classes) == 1

        levels = [mask.brightness for mask in self.masks if is_smoothed(mask)]
        threshold = median(levels) / 2 if levels else 0
        for index, mask in enumerate(self.masks):
            # A brightness of 1 among masks that reach 255 is another scale, not a soft edge.
            is_faint = threshold / 100 < mask.brightness <= threshold and not mask.has_flat_road
            if is_faint and is_smoothed(mask) and mask.road_classes == mask.foreground_classes:
                self.masks[index] = replace(mask, road_classes=(), road_share=0)
                self.corrections.append(f"{mask.name} has only values below half of the road's value.")

    def _resolve_missing_pixels(self) -> None:
        """Make no-data pixels unlabeled, unless only roads were drawn, so that no-data is the background."""
        masks = [mask for mask in self.masks if MISSING in mask.counts or mask.mask_format.nodata_values]
        has_road = any(mask.road_classes for mask in masks)
        if not has_road or any(set(mask.classes) - set(mask.road_classes) for mask in masks):
            self._add_unlabeled_value(MISSING)

    def _resolve_transparent_pixels(self) -> None:
        """Make transparent pixels unlabeled if the masks that have them also have an opaque background."""
        masks = [mask for mask in self.masks if TRANSPARENT in mask.counts]
        road_count = sum(mask.counts[value] for mask in masks for value in mask.road_classes)
        transparent_count = sum(mask.counts[TRANSPARENT] for mask in masks)
        other_counts = [
            (value, mask.counts[value]) for mask in masks for value in mask.classes if value not in mask.road_classes
        ]
        black_or_white_count = sum(count for value, count in other_counts if value in (0, 255))
        if black_or_white_count > road_count or sum(count for _, count in other_counts) > transparent_count:
            self._add_unlabeled_value(TRANSPARENT)
            self.corrections.append("Transparent mask pixels are unlabeled, because the background is opaque.")

    def _add_unlabeled_value(self, value: int) -> None:
        self.masks = [replace(mask, unlabeled_values=(*mask.unlabeled_values, value)) for mask in self.masks]
