"""The interface between a network and the trainer and predictor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Roads cover a few percent of a scene. Initializing the output to that prior saves hundreds of steps.
ROAD_PRIOR_LOGIT = -2.5


def road_head(in_channels: int, kernel_size: int = 1) -> nn.Conv2d:
    """Create the output convolution from `in_channels` with `kernel_size`: one logit, initialized to the road prior."""
    head = nn.Conv2d(in_channels, 1, kernel_size, padding=kernel_size // 2)
    head.bias = nn.Parameter(torch.full((1,), ROAD_PRIOR_LOGIT))
    return head


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    """Resize `features` bilinearly to the height and width of `reference`."""
    return functional.interpolate(features, reference.shape[-2:], mode="bilinear")


class Network(nn.Module):
    """Maps normalized images (N, C, H, W) of any size to road logits (N, 1, H, W).

    Attributes:
        stride: The input of `logits` is padded to a multiple of this.
        reach: The effective receptive-field radius in pixels. None if it is global (global pooling, attention,
            coordinates); such a network predicts on windows of its training crop size.
        capturable: Whether a training step runs the same kernels for every input, as a CUDA graph requires.
    """

    stride: int = 1
    reach: int | None = None
    capturable: bool = True

    def logits(self, images: Tensor) -> Tensor:
        """Compute the logits of `images`, whose sides are multiples of `stride`. Subclasses implement this."""
        raise NotImplementedError

    def pad(self, images: Tensor) -> Tensor:
        """Zero-pad `images` at the bottom and right to multiples of `stride`."""
        batch_size, _, height, width = images.shape
        rows, columns = ((side + self.stride - 1) // self.stride for side in (height, width))
        if self.training and batch_size * rows * columns == 1:
            columns = 2  # batch norm needs two values at the deepest level
        return functional.pad(images, (0, columns * self.stride - width, 0, rows * self.stride - height))

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        return self.logits(self.pad(images)).narrow(2, 0, height).narrow(3, 0, width)

    def training_outputs(self, images: Tensor, road: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and a float32 auxiliary loss, which is zero unless a subclass defines one.

        Args:
            images: Normalized images, (N, C, H, W).
            road: The targets, (N, 1, H, W) of 0.0 and 1.0.
            valid: (N, 1, H, W), 0.0 for no-data pixels.
        """
        return self(images), torch.zeros((), device=images.device)
