"""A scene's road mask and road probabilities, stored compactly enough for a scene of any size."""

import numpy as np

from aoa.trainers.data.rasters.base import split_into_strips
from aoa.trainers.data.visualization import downsample_roads

MIN_PLAUSIBLE_PROBABILITY = 0.01  # a road that is hidden from view usually leaves at least this
MAX_SCAN_LINE_COUNT = 512  # per axis


class RoadMask:
    """Accumulates a mask of `shape` strip by strip, at two bits per pixel and two bytes per road pixel."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._bits = np.zeros((shape[0], -(-shape[1] // 8)), np.uint8)
        self._plausible_bits = np.zeros_like(self._bits)
        self._probabilities: list[tuple[slice, np.ndarray]] = []
        self._row_count = 0

    @classmethod
    def from_array(cls, road: np.ndarray, probabilities: np.ndarray | None = None) -> "RoadMask":
        """Return the whole mask `road` with its `probabilities`, which are as for `append_rows`."""
        mask = cls(road.shape)
        for rows in split_into_strips(road.shape):
            mask.append_rows(road[rows], None if probabilities is None else probabilities[rows])
        return mask

    def append_rows(self, road: np.ndarray, probabilities: np.ndarray | None = None) -> None:
        """Add the next rows: the boolean mask `road` and, if they are known, its `probabilities`."""
        rows = slice(self._row_count, self._row_count + len(road))
        self._bits[rows] = self._plausible_bits[rows] = np.packbits(road, axis=1)
        self._row_count = rows.stop
        if probabilities is not None:
            self._plausible_bits[rows] |= np.packbits(probabilities >= MIN_PLAUSIBLE_PROBABILITY, axis=1)
            self._probabilities.append((rows, probabilities[road].astype(np.float16)))

    def estimate_road_width(self) -> float:
        """Return the median length of the road runs along rows and columns, which a few large areas do not affect."""
        step = -(-max(self.shape) // MAX_SCAN_LINE_COUNT)
        rows, columns = (np.arange(0, side, step) for side in self.shape)
        scan_lines = self.read_rows(rows), _test_bits(self._bits, slice(None), columns).T
        transitions = [np.flatnonzero(np.diff(lines, prepend=False, append=False)) for lines in scan_lines]
        lengths = np.concatenate([indices[1::2] - indices[::2] for indices in transitions])
        return float(np.median(lengths)) if len(lengths) else 1.0

    def read_rows(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the boolean mask in `rows`."""
        return np.unpackbits(self._bits[rows], axis=1, count=self.shape[1]).view(bool)

    def downsample(self, factor: int) -> "RoadMask":
        """Return the mask of the blocks of `factor` x `factor` pixels that are at least half road."""
        if factor == 1:
            return self
        mask, row_count = RoadMask(tuple(-(-side // factor) for side in self.shape)), factor * max(1, 256 // factor)
        for top in range(0, self.shape[0], row_count):
            road = self.read_rows(slice(top, top + row_count))
            padded = np.pad(road, [(0, -side % factor) for side in road.shape], mode="edge")
            mask.append_rows(downsample_roads(padded, factor) >= 0.5)
        return mask

    def is_plausible(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` (..., 2), as x and y, is road or has a trace of road probability."""
        columns, rows = self._locate_pixels(points)
        return _test_bits(self._plausible_bits, rows, columns)

    def sample_probabilities(self, points: np.ndarray) -> np.ndarray:
        """Return the probability at each of `points` (count, 2), which are x and y. It is 0 outside the roads."""
        columns, rows = self._locate_pixels(points)
        order = np.argsort(rows, kind="stable")
        sorted_rows, samples = rows[order], np.zeros(len(points), np.float32)
        for strip, values in self._probabilities:
            indices = order[slice(*np.searchsorted(sorted_rows, [strip.start, strip.stop]))]
            road = self.read_rows(strip).ravel()
            offsets = (rows[indices] - strip.start) * self.shape[1] + columns[indices]
            is_road = road[offsets]
            samples[indices[is_road]] = values[np.searchsorted(np.flatnonzero(road), offsets[is_road])]
        return samples

    def _locate_pixels(self, points: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.minimum(points.astype(np.int64), np.subtract(self.shape[::-1], 1)), -1, 0)


def _test_bits(bits: np.ndarray, rows: slice | np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the elements `[rows, columns]` of the mask that `np.packbits` turned into `bits`."""
    return (bits[rows, columns >> 3] & (128 >> (columns & 7)).astype(np.uint8)) > 0
