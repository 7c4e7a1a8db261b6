"""Canny edges as an input channel."""

import torch
from kornia.filters import canny
from torch import Tensor, nn

from aoa.trainers.errors import InputError

# The response of a Sobel filter to a gradient of one per pixel.
SOBEL_GAIN = 8


class CannyEdges(nn.Module):
    """A binary edge map of the mean of the bands.

    Args:
        threshold: The gradient that starts an edge, in standard deviations per pixel.
        ratio: An edge continues while the gradient exceeds `ratio * threshold`.
    """

    def __init__(self, threshold: float, ratio: float) -> None:
        super().__init__()
        if threshold <= 0 or not 0 < ratio <= 1:
            raise InputError(f"edge_threshold must be above 0 and edge_ratio in (0, 1], not {threshold} and {ratio}.")
        self.threshold, self.ratio = threshold, ratio

    def forward(self, images: Tensor) -> Tensor:
        # The image is scaled instead of the thresholds, because some versions of kornia require them below 1.
        grayscale = images.detach().float().mean(1, keepdim=True) * (0.5 / (SOBEL_GAIN * self.threshold))
        with torch.autocast(images.device.type, enabled=False):
            _, edges = canny(grayscale, low_threshold=0.5 * self.ratio, high_threshold=0.5)
        return edges.to(images.dtype)
