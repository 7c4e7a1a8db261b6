"""The general segmentation networks that the papers use as baselines. Each fine-tunes its encoder with SGD."""

from aoa.search_spaces.common import RECOMMENDED_IF_PRETRAINED, create_encoder_choice, training_parameters
from aoa.search_spaces.space import Float, Int, Parameter, SearchSpace


def create_fcn_space(compact: bool) -> SearchSpace:
    """Return the space of `fcn`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(32, 128, 64, step=32) if compact else Int(1024, 4096, 4096, step=1024),
        "encoder": create_encoder_choice(compact, "vgg16", "resnet34"),
        "dropout": Float(0.0, 0.6, 0.5),
    }
    return SearchSpace(
        "FCN-8s: a pretrained classifier made convolutional",
        training_parameters(learning_rate=1e-4, batch_size=20, optimizer="sgd", weight_decay=5e-4) | network_parameters,
        crop=128 if compact else 512,
        recommended=RECOMMENDED_IF_PRETRAINED,
    )


def create_deeplabv3plus_space(compact: bool) -> SearchSpace:
    """Return the space of `deeplabv3plus`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(32, 96, 64, step=32) if compact else Int(128, 384, 256, step=64),
        "dilation": Int(1, 3, 1) if compact else Int(2, 10, 6),
        "encoder": create_encoder_choice(compact, "resnet50", "resnet34", "resnet101"),
        "dropout": Float(0.0, 0.6, 0.5),
    }
    return SearchSpace(
        "Atrous spatial pyramid pooling with one skip",
        training_parameters(learning_rate=7e-3, batch_size=16, optimizer="sgd", weight_decay=4e-5) | network_parameters,
        crop=96 if compact else 512,
        recommended=RECOMMENDED_IF_PRETRAINED,
    )


def create_pspnet_space(compact: bool) -> SearchSpace:
    """Return the space of `pspnet`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(32, 128, 64, step=32) if compact else Int(256, 512, 512, step=128),
        "encoder": create_encoder_choice(compact, "resnet50", "resnet34", "resnet101"),
        "dropout": Float(0.0, 0.5, 0.1),
    }
    return SearchSpace(
        "Dilated ResNet with pyramid pooling",
        training_parameters(learning_rate=1e-2, batch_size=16, optimizer="sgd", weight_decay=1e-4) | network_parameters,
        fixed={"stages": 4} if compact else {},
        crop=96 if compact else 512,
        recommended=RECOMMENDED_IF_PRETRAINED,
    )
