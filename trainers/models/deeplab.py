"""DeepLabV3+ (Chen et al., 2018), with the decoder of segmentation-models-pytorch."""

from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPPPooling, DeepLabV3PlusDecoder
from torch import Tensor, nn

from aoa.trainers.layers.encoder import Pretrained, create_encoder
from aoa.trainers.models.network import Network, resize_like, road_head


def get_atrous_rates(dilation: int) -> tuple[int, int, int]:
    """Return the three ASPP rates, of which `dilation` is the smallest."""
    return dilation, 2 * dilation, 3 * dilation


def remove_pooled_batch_norm(module: nn.Module) -> None:
    """Replace the batch norm of ASPP's pooled branch in `module` with a bias, so that a batch of one trains."""
    for branch in module.modules():
        if isinstance(branch, ASPPPooling):
            _, convolution, _, _ = branch
            branch[1], branch[2] = nn.Conv2d(convolution.in_channels, convolution.out_channels, 1), nn.Identity()


class DeepLabV3Plus(Network):
    """An encoder at stride 16, ASPP, and a decoder with one skip.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        width: The decoder's channels.
        dilation: The smallest ASPP rate.
        dropout: The dropout probability after ASPP.
    """

    stride = 16

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "resnet50",
        pretrained: Pretrained = True,
        width: int = 256,
        dilation: int = 6,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.encoder = create_encoder(encoder, in_channels, pretrained, output_stride=self.stride)
        self.decoder = DeepLabV3PlusDecoder(
            self.encoder.out_channels,
            encoder_depth=5,
            out_channels=width,
            atrous_rates=get_atrous_rates(dilation),
            output_stride=16,
            aspp_separable=True,
            aspp_dropout=dropout,
        )
        remove_pooled_batch_norm(self.decoder)
        # The library aligns corners here, which shifts the context by up to 6 px against the skip and the output.
        self.decoder.up.align_corners = False
        self.head = road_head(width)

    def logits(self, images: Tensor) -> Tensor:
        return resize_like(self.head(self.decoder(self.encoder(images))), images)
