"""The dilated CNN of the QDCNN paper, with a classical or a quantum first layer.

From the paper: four convolutions and two average poolings, six 3x3 convolutions at dilation 2, two upsamplings and a
1x1 output; the first layer has 32 channels at full resolution.

Not specified by the paper: the order of the poolings (two layouts); batch norm after each layer; `width` channels at
full size and twice as many below; upsampling by 2x2 transposed convolutions; additive skips; residual dilated layers.
A quanvolution's circuits are divided among the bands and read the sigmoid of the normalized image. Further quantum
layers are residual like the dilated ones, and have one input channel per circuit.
"""

from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError
from aoa.trainers.layers.convolution import conv_norm_relu, create_stem
from aoa.trainers.layers.quantum_stem import QuantumStem
from aoa.trainers.layers.rotation_sharing import apply_rotation_sharing
from aoa.trainers.models.downscaling import UpsampledNetwork
from aoa.trainers.models.network import Network, resize_like, road_head

_MAX_QUANTUM_LAYER_COUNT = 4


def _create_upsampling(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.ConvTranspose2d(in_channels, out_channels, 2, 2, bias=False), nn.BatchNorm2d(out_channels))


def _create_quantum_block(layer: QuantumStem, channels: int) -> nn.Sequential:
    """Enclose `layer` in 1x1 convolutions from and to `channels`."""
    input_count = layer.quanvolution.in_channels
    projection = nn.Sequential(nn.Conv2d(channels, input_count, 1, bias=False), nn.BatchNorm2d(input_count))
    return nn.Sequential(projection, layer, conv_norm_relu(layer.out_channels, channels, kernel_size=1))


class _DilatedLayers(nn.ModuleList):
    def __init__(self, channels: int) -> None:
        super().__init__(conv_norm_relu(channels, channels, dilation=2) for _ in range(6))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = features + layer(features)
        return features


class DilatedNetwork(Network):
    """The layout with two convolutions before each pooling.

    Args:
        first_layer: The classical or quantum stem.
        first_channels: Its output channels.
        width: The channels at full resolution.
    """

    stride = 4
    reach: int = 56

    def __init__(self, first_layer: nn.Module, first_channels: int, width: int) -> None:
        super().__init__()
        self.full_size = nn.Sequential(first_layer, conv_norm_relu(first_channels, width))
        self.half_size = nn.Sequential(conv_norm_relu(width, 2 * width), conv_norm_relu(2 * width, 2 * width))
        self.dilated = _DilatedLayers(2 * width)
        self.to_half_size = _create_upsampling(2 * width, 2 * width)
        self.to_full_size = _create_upsampling(2 * width, width)
        self.head = road_head(width)

    def logits(self, images: Tensor) -> Tensor:
        full = self.full_size(images)
        half = self.half_size(functional.avg_pool2d(full, 2))
        quarter = self.dilated(functional.avg_pool2d(half, 2))
        half = self.to_half_size(quarter).add_(half).relu_()
        return self.head(self.to_full_size(half).add_(full).relu_())


class EarlyPoolingNetwork(Network):
    """The layout in which only the stem runs at full resolution, where a channel costs the most.

    Args:
        first_layer: The classical or quantum stem.
        first_channels: Its output channels.
        width: The channels at half resolution.
        stem_stride: The stride of `first_layer`. A stride of 2 replaces the first pooling.
    """

    stride = 4
    reach: int = 64

    def __init__(self, first_layer: nn.Module, first_channels: int, width: int, stem_stride: int = 1) -> None:
        super().__init__()
        pooling = nn.AvgPool2d(2) if stem_stride == 1 else nn.Identity()
        self.half_size = nn.Sequential(
            first_layer, pooling, conv_norm_relu(first_channels, width), conv_norm_relu(width, width)
        )
        self.quarter_size = nn.Sequential(nn.AvgPool2d(2), conv_norm_relu(width, 2 * width))
        self.dilated = _DilatedLayers(2 * width)
        self.to_half_size = _create_upsampling(2 * width, width)
        self.head = road_head(width)

    def logits(self, images: Tensor) -> Tensor:
        half = self.half_size(images)
        half = self.to_half_size(self.dilated(self.quarter_size(half))).add_(half).relu_()
        # A 1x1 convolution commutes with this upsampling, so only one channel has to be upsampled.
        return resize_like(self.head(half).float(), images)


def _create_layout(
    stem: nn.Module, stem_width: int, width: int, early_pooling: bool, stem_stride: int
) -> DilatedNetwork | EarlyPoolingNetwork:
    if early_pooling:
        return EarlyPoolingNetwork(stem, stem_width, width, stem_stride)
    return DilatedNetwork(stem, stem_width, width)


def _restore_resolution(network: Network, stem_stride: int) -> Network:
    """`EarlyPoolingNetwork` resizes its own output."""
    is_downscaled = isinstance(network, DilatedNetwork) and stem_stride > 1
    return UpsampledNetwork(network, stem_stride) if is_downscaled else network


def create_dcnn(
    in_channels: int,
    *,
    width: int = 16,
    early_pooling: bool = False,
    shared_turns: bool = False,
    stem_width: int = 32,
    stem_stride: int = 1,
) -> Network:
    """Create the dilated CNN with a convolutional stem.

    Args:
        in_channels: The number of input bands.
        width: The channels after the stem.
        early_pooling: Whether to use `EarlyPoolingNetwork`.
        shared_turns: Whether to apply C4 weight sharing.
        stem_width: The channels of the first convolution.
        stem_stride: Its stride, 1 or 2.
    """
    stem = create_stem(in_channels, stem_width, stem_stride)
    network = _create_layout(stem, stem_width, width, early_pooling, stem_stride)
    if shared_turns:
        apply_rotation_sharing(network.parameters())
    return _restore_resolution(network, stem_stride)


def create_qdcnn(
    in_channels: int,
    *,
    width: int = 16,
    early_pooling: bool = False,
    shared_turns: bool = False,
    stem_stride: int = 1,
    quantum_layer_count: int = 1,
    circuit_count: int = 8,
    qubits: int = 4,
    dilation: int = 2,
    circuit_depth: int = 2,
    gate_set: str = "cnot",
    hadamard: bool = False,
    mix_bands: bool = False,
    trainable_angles: bool | None = None,
    angle_optimizer: str | None = None,
) -> Network:
    """Create the dilated CNN with a quanvolution stem.

    `qubits`, `dilation`, `circuit_depth`, `gate_set`, `hadamard`, `mix_bands`, `trainable_angles` and
    `angle_optimizer` configure the `QuantumStem` of every quantum layer.

    Args:
        in_channels: The number of input bands.
        width: The channels after the stem.
        early_pooling: Whether to use `EarlyPoolingNetwork`.
        shared_turns: Whether to apply C4 weight sharing to all but the quantum layers.
        stem_stride: 2 to average the stem's expectations over 2x2 pixels, or 1.
        quantum_layer_count: The stem, plus the quantum layers after the dilated convolutions.
        circuit_count: Circuits per quantum layer.
    """
    if quantum_layer_count > _MAX_QUANTUM_LAYER_COUNT:
        raise InputError(f"quantum_layer_count must be at most {_MAX_QUANTUM_LAYER_COUNT}, not {quantum_layer_count}.")
    create_layer = partial(
        QuantumStem,
        circuit_count=circuit_count,
        qubits=qubits,
        dilation=dilation,
        circuit_depth=circuit_depth,
        gate_set=gate_set,
        hadamard=hadamard,
        mix_bands=mix_bands,
        trainable_angles=trainable_angles,
        angle_optimizer=angle_optimizer,
    )
    stem = create_layer(in_channels, stride=stem_stride)
    # The expectations are nonlinear already, and a ReLU would discard half of a strided stem's few channels.
    first_layer = nn.Sequential(stem, nn.ReLU(inplace=True)) if stem_stride == 1 else stem
    network = _create_layout(first_layer, stem.out_channels, width, early_pooling, stem_stride)
    if shared_turns:
        stem_weights = set(stem.parameters())
        apply_rotation_sharing(weight for weight in network.parameters() if weight not in stem_weights)
    for layer_index in range(1, quantum_layer_count):
        network.dilated.append(_create_quantum_block(create_layer(circuit_count, seed=layer_index), 2 * width))
    # The class's reach includes a stem of radius 1.
    network.reach += stem.radius - 1 + (quantum_layer_count - 1) * stem.radius * network.stride
    return _restore_resolution(network, stem_stride)


create_qcnn = partial(create_qdcnn, dilation=1)
