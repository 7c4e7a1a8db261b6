"""Which pixels each circuit of a quanvolution reads, in the form that its implementations share."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, Self


class WindowLayout(NamedTuple):
    """Groups of adjacent circuits that read the same pixels, and so share the products of their qubits' terms.

    Attributes:
        offsets: The row and column of each qubit's pixel, relative to the window's top-left corner.
        bands: The band of each qubit, for each group.
        first_channels: The first output channel of each group, followed by the number of output channels.
    """

    offsets: tuple[tuple[int, int], ...]
    bands: tuple[tuple[int, ...], ...]
    first_channels: tuple[int, ...]

    @classmethod
    def group_circuits(cls, offsets: Sequence[tuple[int, int]], circuit_bands: Sequence[tuple[int, ...]]) -> Self:
        """Return the layout of circuits whose qubits read `circuit_bands` at `offsets`."""
        groups = [(bands, len(list(circuits)) * len(offsets)) for bands, circuits in groupby(circuit_bands)]
        first_channels = accumulate((channel_count for _, channel_count in groups), initial=0)
        return cls(tuple(offsets), tuple(bands for bands, _ in groups), tuple(first_channels))

    def get_output_size(self, padded_shape: Sequence[int]) -> tuple[int, int]:
        """Return the output's height and width, for padded images of `padded_shape`."""
        rows, columns = zip(*self.offsets, strict=True)
        return padded_shape[2] - max(rows), padded_shape[3] - max(columns)

    def get_window_indices(self, padded_shape: Sequence[int]) -> list[list[int]]:
        """Return the flat index that each group's qubits read for the first pixel, in images of `padded_shape`."""
        _, _, height, width = padded_shape
        return [
            [(band * height + row) * width + column for band, (row, column) in zip(bands, self.offsets, strict=True)]
            for bands in self.bands
        ]
