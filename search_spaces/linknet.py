"""LinkNet and its descendants. D-LinkNet's authors train with Adam at 2e-4, four images per GPU, and BCE plus Dice."""

from aoa.search_spaces.common import RECOMMENDED_IF_PRETRAINED, create_encoder_choice, training_parameters
from aoa.search_spaces.space import Int, Parameter, SearchSpace


def _create_space(summary: str, compact: bool, **network_parameters: Parameter) -> SearchSpace:
    width = Int(8, 32, 16, step=8) if compact else Int(16, 64, 32, step=16)
    encoder = create_encoder_choice(compact, "resnet34", "resnet18", "resnet50")
    shared_parameters: dict[str, Parameter] = {"width": width, "encoder": encoder}
    return SearchSpace(
        summary,
        training_parameters(learning_rate=2e-4, batch_size=4, dice_weight=0.5) | shared_parameters | network_parameters,
        crop=128 if compact else 512,
        recommended=RECOMMENDED_IF_PRETRAINED,
    )


def create_linknet34_space(compact: bool) -> SearchSpace:
    """Return the space of `linknet34`, sized for a CPU if `compact`."""
    return _create_space("Pretrained ResNet with a light decoder and added skips", compact)


def create_dlinknet_space(compact: bool) -> SearchSpace:
    """Return the space of `dlinknet`, sized for a CPU if `compact`."""
    # A compact crop's deepest feature map is 4 px wide, so a dilation above 2 would read only padding.
    layer_count = Int(1, 2, 2) if compact else Int(2, 4, 4)
    return _create_space("LinkNet with dilated convolutions at its center", compact, dilated_layers=layer_count)


def create_mecanet_space(compact: bool) -> SearchSpace:
    """Return the space of `mecanet`, sized for a CPU if `compact`."""
    scales = Int(2, 3, 2) if compact else Int(2, 4, 3)
    return _create_space("LinkNet with multiscale skips, channel attention and strip pooling", compact, scales=scales)
