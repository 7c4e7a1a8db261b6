"""Measures how wide the labeled roads are."""

import math

import numpy as np

from aoa.trainers.data.dataset import BACKGROUND, ROAD, Scenes

MAX_CENTERLINE_WIDTH = 1.75  # pixels; a 1 px line measures 0.6 to 1.3, depending on its direction
_MAX_SCENE_COUNT, _MAX_SIDE = 64, 2048


def estimate_road_width(scenes: Scenes) -> float:
    """Return the mean road width in pixels, as twice the area over the perimeter, or 0 if no road has a boundary.

    Only the centers of evenly spaced `scenes` are read, so the time is bounded.
    """
    area = transition_count = 0
    for index in np.unique(np.linspace(0, len(scenes) - 1, _MAX_SCENE_COUNT).astype(int)):
        labels = scenes[index][1]
        top, left = (max(side - _MAX_SIDE, 0) // 2 for side in labels.shape)
        labels = labels[top : top + _MAX_SIDE, left : left + _MAX_SIDE]
        is_road, is_background = labels == ROAD, labels == BACKGROUND
        area += int(np.count_nonzero(is_road))
        for road, background in ((is_road, is_background), (is_road.T, is_background.T)):
            transitions = (road[1:] & background[:-1]) | (road[:-1] & background[1:])
            transition_count += int(np.count_nonzero(transitions))
    # Averaged over all directions, a boundary of length L has 4 L / pi transitions along the two axes.
    return 8 / math.pi * area / transition_count if transition_count else 0.0
