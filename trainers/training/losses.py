"""The weighted sum of binary cross-entropy and Dice loss."""

from torch import Tensor
from torch.nn import functional


def compute_road_loss(logits: Tensor, road: Tensor, valid: Tensor, dice_weight: float) -> Tensor:
    """Return (1 - dice_weight) BCE + dice_weight Dice over the valid pixels of the whole batch.

    Args:
        logits: The network's output, (N, 1, H, W).
        road: The targets, 1.0 for road and 0.0 for background.
        valid: 0.0 for no-data pixels and 1.0 for the others.
        dice_weight: From 0 to 1.
    """
    logits = logits.float()  # sums over a batch overflow 16 bits
    summed = functional.binary_cross_entropy_with_logits(logits, road, weight=valid, reduction="sum")
    cross_entropy = summed / valid.sum().clamp(min=1)
    probabilities, targets = logits.sigmoid() * valid, road * valid
    dice = 1 - (2 * (probabilities * targets).sum() + 1) / (probabilities.sum() + targets.sum() + 1)
    return (1 - dice_weight) * cross_entropy + dice_weight * dice
