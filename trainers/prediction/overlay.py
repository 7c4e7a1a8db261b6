"""A downsampled image of a scene with its predicted roads."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from aoa.trainers.data.visualization import downsample_roads, draw_overlay, to_rgb
from aoa.trainers.prediction.predictor import Predictor

if TYPE_CHECKING:
    from PIL.Image import Image

    from aoa.trainers.graphs.vectorization import RoadGraph

MAX_OVERLAY_SIZE = 2048
LINE_COLOR, NODE_COLOR = (225, 20, 20), (0, 70, 255)
MAX_NODE_STEP = 2  # in a smaller preview, the nodes would hide the lines


class OverlayBuilder:
    """Accumulates the overlay of a scene of `shape` strip by strip, stretched by the statistics of `predictor`."""

    def __init__(self, predictor: Predictor, shape: tuple[int, int]) -> None:
        self.predictor, self.shape, self.step = predictor, shape, -(-max(shape) // MAX_OVERLAY_SIZE)
        self.rgb_strips: list[np.ndarray] = []
        self.valid_strips: list[np.ndarray] = []
        self.road_fractions = np.zeros([-(-side // self.step) for side in shape], np.float32)

    def add_imagery(self, top: int, pixels: np.ndarray, valid: np.ndarray) -> None:
        """Add the next `pixels` (rows, width, bands) and their `valid` mask, which start at row `top`."""
        grid = np.s_[-top % self.step :: self.step, :: self.step]
        self.rgb_strips.append(to_rgb(pixels[grid], self.predictor.mean, self.predictor.std))
        self.valid_strips.append(valid[grid].copy())

    def add_roads(self, top: int, road: np.ndarray) -> None:
        """Add the boolean mask `road`, which starts at row `top`."""
        fractions = downsample_roads(np.pad(road, ((top % self.step, 0), (0, 0))), self.step)
        self.road_fractions[top // self.step :][: len(fractions)] += fractions

    def write_png(self, path: Path, graph: "RoadGraph | None" = None) -> None:
        """Write the finished overlay to `path`, with the lines and nodes of `graph` on top."""
        from PIL.Image import fromarray

        rgb, valid = np.concatenate(self.rgb_strips), np.concatenate(self.valid_strips)
        image = fromarray(draw_overlay(rgb, self.road_fractions.clip(0, 1), valid))
        if graph:
            self._draw_graph(image, graph)
        image.save(path, compress_level=1)

    def _draw_graph(self, image: "Image", graph: "RoadGraph") -> None:
        import shapely
        from PIL import ImageDraw

        canvas = ImageDraw.Draw(image)
        lines = graph.scale_lines(tuple(side / self.step for side in self.shape))
        for line in lines:
            canvas.line(shapely.get_coordinates(line).ravel().tolist(), LINE_COLOR, width=2 if self.step == 1 else 1)
        if self.step <= MAX_NODE_STEP:
            for x, y in shapely.get_coordinates(shapely.get_point(lines[:, None], [0, -1])).tolist():
                canvas.ellipse((x - 2, y - 2, x + 2, y + 2), NODE_COLOR)
