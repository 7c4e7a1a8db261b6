"""CoANet. Its authors train on sixteen 512-px crops with BCE plus Dice, and SGD at 0.02, or 0.01 for the encoder."""

from aoa.search_spaces.common import RECOMMENDED_IF_PRETRAINED, create_encoder_choice, training_parameters
from aoa.search_spaces.space import Float, Int, Parameter, SearchSpace

ENCODER_LEARNING_RATE_RATIO = 0.5


def create_coanet_space(compact: bool) -> SearchSpace:
    """Return the space of `coanet`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(8, 24, 16, step=8) if compact else Int(32, 64, 64, step=16),
        "dilation": Int(1, 3, 1) if compact else Int(4, 20, 12, step=2),
        "strip_length": Int(5, 13, 9, step=2),
        "connectivity_weight": Float(0.025, 1.0, 0.1, log=True),
        "encoder": create_encoder_choice(compact, "resnet101", "resnet50"),
    }
    return SearchSpace(
        "Strip convolutions and a connectivity loss",
        training_parameters(learning_rate=0.02, batch_size=16, optimizer="sgd", weight_decay=5e-4, dice_weight=0.5)
        | network_parameters,
        fixed={"output_stride": 16} if compact else {},
        crop=96 if compact else 512,
        recommended=RECOMMENDED_IF_PRETRAINED,
    )
