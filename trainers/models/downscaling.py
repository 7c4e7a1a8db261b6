"""Wrappers that run a network at a fraction of the input resolution, while training and prediction use the full one."""

from torch import Tensor
from torch.nn import functional

from aoa.trainers.errors import InputError
from aoa.trainers.models.network import Network, resize_like

MAX_DOWNSCALE = 16  # the stride, and with it the padding and the window overlap, grow with the factor


class UpsampledNetwork(Network):
    """Upsamples the logits of a network bilinearly to the input resolution.

    Args:
        network: The inner network. Its `stride` and `reach` are in pixels of its own output.
        factor: The ratio of the input resolution to that of the inner logits.
    """

    def __init__(self, network: Network, factor: int) -> None:
        super().__init__()
        self.network, self.factor, self.capturable = network, factor, network.capturable
        self.stride = network.stride * factor
        self.reach = None if network.reach is None else (network.reach + 1) * factor  # 1 for the interpolation

    def logits(self, images: Tensor) -> Tensor:
        return resize_like(self.network.logits(images).float(), images)


class DownscaledNetwork(UpsampledNetwork):
    """Average-pools the images by `factor`, runs `network` on them, and upsamples its logits.

    Raises:
        InputError: If `factor` exceeds `MAX_DOWNSCALE`.
    """

    def __init__(self, network: Network, factor: int) -> None:
        if factor > MAX_DOWNSCALE:
            raise InputError(f"downscale must be at most {MAX_DOWNSCALE}, not {factor}.")
        super().__init__(network, factor)

    def logits(self, images: Tensor) -> Tensor:
        return resize_like(self.network.logits(functional.avg_pool2d(images, self.factor)).float(), images)

    def training_outputs(self, images: Tensor, road: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[-2:]
        padded = self.pad(images)
        pooled, road_share, no_data_share = (
            functional.avg_pool2d(tensor, self.factor) for tensor in (padded, self.pad(road), 1 - self.pad(valid))
        )
        # An auxiliary loss needs binary masks: a cell is road by majority, and valid only if all its pixels are.
        logits, loss = self.network.training_outputs(pooled, (road_share >= 0.5).float(), (no_data_share == 0).float())
        return resize_like(logits.float(), padded)[..., :height, :width], loss
