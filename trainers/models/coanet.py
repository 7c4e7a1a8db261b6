"""CoANet (Mei et al., 2021): a decoder of strip convolutions, with an auxiliary connectivity loss."""

from itertools import product

import torch
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPP
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError
from aoa.trainers.layers.convolution import conv_norm_relu
from aoa.trainers.layers.encoder import Pretrained, create_encoder
from aoa.trainers.layers.strips import StripConvolution
from aoa.trainers.models.deeplab import get_atrous_rates, remove_pooled_batch_norm
from aoa.trainers.models.network import ROAD_PRIOR_LOGIT, Network, resize_like, road_head

NEIGHBOR_COUNT = 9


def compute_connectivity(mask: Tensor, spacing: int) -> Tensor:
    """Return (N, 9, H, W): 1 where a pixel and its neighbor on a 3x3 grid of `spacing` are both in `mask`."""
    height, width = mask.shape[-2:]
    padded = functional.pad(mask, [spacing] * 4)
    corners = product((0, spacing, 2 * spacing), repeat=2)
    return mask * torch.cat([padded[..., top : top + height, left : left + width] for top, left in corners], dim=1)


class ConnectivityHead(nn.Module):
    """Predicts the connectivity at `spacing` from `channels` channels, with an output convolution of `dilation`."""

    def __init__(self, channels: int, *, dilation: int, spacing: int) -> None:
        super().__init__()
        self.spacing = spacing
        output_layer = nn.Conv2d(channels, NEIGHBOR_COUNT, 3, padding=dilation, dilation=dilation)
        # Twice the prior, because the gate starts near 0.5.
        output_layer.bias = nn.Parameter(torch.full((NEIGHBOR_COUNT,), 2 * ROAD_PRIOR_LOGIT))
        self.scores = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True), output_layer)
        self.gate = nn.Sequential(
            nn.Linear(NEIGHBOR_COUNT, 3, bias=False),
            nn.LeakyReLU(),
            nn.Linear(3, NEIGHBOR_COUNT, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scores(features)
        return scores * self.gate(scores.mean((2, 3)))[..., None, None]

    def compute_loss(self, features: Tensor, road: Tensor, valid: Tensor) -> Tensor:
        """Return the cross-entropy of the prediction from `features` against `road`, over pairs of `valid` pixels."""
        valid_pairs = compute_connectivity(valid.float(), self.spacing)
        total = functional.binary_cross_entropy_with_logits(
            self(features).float().contiguous(),
            compute_connectivity(road.float(), self.spacing),
            valid_pairs,
            reduction="sum",
        )
        return total / valid_pairs.sum().clamp(min=1)


def _create_strip_block(in_channels: int, out_channels: int, length: int, *, upsample: bool) -> nn.Sequential:
    per_direction = in_channels // 8
    # The paper upsamples before the norm. Nearest upsampling commutes with those layers, which then cost a quarter.
    return nn.Sequential(
        conv_norm_relu(in_channels, in_channels // 4, 1),
        StripConvolution(in_channels // 4, per_direction, length),
        nn.BatchNorm2d(4 * per_direction),
        nn.ReLU(inplace=True),
        conv_norm_relu(4 * per_direction, out_channels, 1),
        nn.Upsample(scale_factor=2) if upsample else nn.Identity(),
    )


def _set_dilation(module: nn.Module, dilation: int) -> None:
    """Set the `dilation` and padding of every 3x3 convolution in `module`. Res2Net and ResNeSt blocks nest theirs."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            layer.dilation = layer.padding = (dilation, dilation)


def _apply_multi_grid(encoder: nn.Module, revision: int) -> None:
    """Dilate a ResNet of output stride 8 by 2 in its third stage, and by 4, 8 and 16 in the blocks of its last.

    timm gives the first convolution of a stage the dilation of the stage before, which `revision` 1 keeps.
    """
    for index, block in enumerate(getattr(encoder, "layer4", [])):
        if revision > 1:
            _set_dilation(block, 4 * 2 ** min(index, 2))
        elif isinstance(convolution := getattr(block, "conv2", None), nn.Conv2d):
            _set_dilation(convolution, convolution.dilation[0] * 2**index)
    if revision > 1:
        _set_dilation(getattr(encoder, "layer3", nn.Identity()), 2)


class CoANet(Network):
    """A dilated ResNet with ASPP, a strip-convolution decoder and two connectivity heads.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        output_stride: The encoder's largest stride, 8 or 16.
        width: The channels of the last decoder block.
        dilation: The smallest ASPP rate.
        strip_length: The length of the strip filters, which must be odd.
        connectivity_weight: The weight of the auxiliary loss. The authors add 0.2 of it to the sum of cross-entropy
            and Dice loss, and the trainer takes the mean of those two.
        revision: 1 for the encoder dilations of release 0.1.0.
    """

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "resnet101",
        pretrained: Pretrained = True,
        output_stride: int = 8,
        width: int = 64,
        dilation: int = 12,
        strip_length: int = 9,
        connectivity_weight: float = 0.1,
        revision: int = 2,
    ) -> None:
        super().__init__()
        if output_stride not in (8, 16) or width < 4:
            raise InputError(f"coanet needs output_stride 8 or 16 and width from 4, not {output_stride} and {width}.")
        self.stride, self.connectivity_weight = output_stride, connectivity_weight
        self.encoder = create_encoder(encoder, in_channels, pretrained, output_stride=output_stride)
        if output_stride == 8:
            _apply_multi_grid(self.encoder.model, revision)
        *skips, deepest = self.encoder.out_channels[2:]
        self.aspp = ASPP(deepest, 4 * width, get_atrous_rates(dilation), separable=False, dropout=0.5)
        remove_pooled_batch_norm(self.aspp)
        self.reduce = nn.ModuleList(conv_norm_relu(skips[level], width * 2**level, 1) for level in (2, 1, 0))
        self.up = nn.ModuleList(
            [
                _create_strip_block(4 * width, 4 * width, strip_length, upsample=False),
                _create_strip_block(8 * width, 2 * width, strip_length, upsample=output_stride == 16),
                _create_strip_block(4 * width, width, strip_length, upsample=True),
                _create_strip_block(2 * width, width, strip_length, upsample=True),
            ]
        )
        self.head = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True), road_head(width))
        self.near = ConnectivityHead(width, dilation=1, spacing=2)
        self.far = ConnectivityHead(width, dilation=3, spacing=4)

    def compute_features(self, images: Tensor) -> Tensor:
        """Return the decoder's feature map at the resolution of `images`."""
        stages = self.encoder(images)[2:]
        features = self.aspp(stages.pop())
        for block, reduce in zip(self.up[:-1], self.reduce, strict=True):
            features = torch.cat([block(features), reduce(stages.pop())], dim=1)
        return resize_like(self.up[-1](features), images)

    def logits(self, images: Tensor) -> Tensor:
        return self.head(self.compute_features(images))

    def training_outputs(self, images: Tensor, road: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[-2:]
        features, road, valid = self.compute_features(self.pad(images)), self.pad(road), self.pad(valid)
        loss = 0.6 * self.near.compute_loss(features, road, valid) + 0.4 * self.far.compute_loss(features, road, valid)
        return self.head(features)[..., :height, :width], self.connectivity_weight * loss
