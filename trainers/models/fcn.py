"""FCN-8s (Long et al., 2015): a classifier made convolutional, whose coarse scores are refined at strides 16 and 8."""

from torch import Tensor, nn

from aoa.trainers.layers.encoder import Pretrained, create_encoder, read_weights
from aoa.trainers.models.network import Network, resize_like, road_head


class FCN(Network):
    """An encoder whose fully connected layers are convolutions, with two skips.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        width: The channels of those layers.
        dropout: The dropout probability after each of them.
    """

    stride = 32

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "vgg16",
        pretrained: Pretrained = True,
        width: int = 4096,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.encoder = create_encoder(encoder, in_channels, pretrained)
        *_, stride_8, stride_16, stride_32 = self.encoder.out_channels
        self.fc1, self.fc2 = nn.Conv2d(stride_32, width, 7, padding=3), nn.Conv2d(width, width, 1)
        self.dropout = nn.Dropout(dropout)
        self.head = road_head(width)
        self.refinements = nn.ModuleList(nn.Conv2d(channels, 1, 1, bias=False) for channels in (stride_16, stride_8))
        for weight in self.refinements.parameters():
            nn.init.zeros_(weight)
        self._load_classifier_weights(read_weights(encoder, pretrained) or {})

    def _load_classifier_weights(self, weights: dict[str, Tensor]) -> None:
        """Load VGG's fully connected layers as convolutions. A narrower network loads their first units."""
        for name, tensor in self.state_dict().items():
            source = weights.get(f"pre_logits.{name}")
            if source is not None and len(source) >= len(tensor):
                tensor.copy_(source[tuple(map(slice, tensor.shape))])

    def logits(self, images: Tensor) -> Tensor:
        *_, stride_8, stride_16, features = self.encoder(images)
        for layer in (self.fc1, self.fc2):
            features = self.dropout(layer(features).relu())
        scores = self.head(features)
        for refine, skip in zip(self.refinements, (stride_16, stride_8), strict=True):
            scores = resize_like(scores, skip) + refine(skip)
        return resize_like(scores, images)
