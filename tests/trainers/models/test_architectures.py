"""The distinguishing components of each network."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from aoa.search_spaces import get_study_space
from aoa.trainers.layers.attention import DualCrossAttention, FusionAttention, SelfAttention
from aoa.trainers.layers.convolution import UpConvolution
from aoa.trainers.layers.sweeps import Sweeps
from aoa.trainers.models import create_model
from aoa.trainers.models.coanet import compute_connectivity
from aoa.trainers.models.dlinknet import DilatedCascade
from aoa.trainers.models.mecanet import LongRangeContext, MultiscaleEncoding
from aoa.trainers.models.pccau import ABLATIONS
from aoa.trainers.models.resunet import ResidualUnit
from tests.support.networks import compute_receptive_field, count_modules

pytestmark = pytest.mark.usefixtures("seeded_torch")

FULL_SIZES = {
    "pccau": 24.63,
    "msau": 9.08,
    "unet": 31.04,
    "resunet": 8.22,
    "sdunet": 2.47,
    "saunet": 2.19,
    "fcn": 134.27,
    "deeplabv3plus": 26.68,
    "pspnet": 46.58,
    "linknet34": 21.66,
    "dlinknet": 31.1,
    "coanet": 59.15,
    "mecanet": 26.49,
}


@pytest.mark.parametrize(("name", "millions"), FULL_SIZES.items())
def test_full_size_parameter_counts_match_the_docs(name, millions):
    with torch.device("meta"):
        network = create_model(name, pretrained=False)
    assert round(sum(weights.numel() for weights in network.parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize(
    ("letter", "pyramid", "cross_attention_count", "fusion_count"),
    [("a", 0, 0, 0), ("b", 4, 0, 0), ("c", 0, 4, 0), ("d", 0, 4, 4), ("e", 4, 8, 8)],
)
def test_pccau_ablations_contain_and_use_their_modules(
    create_tiny_model, letter, pyramid, cross_attention_count, fusion_count
):
    network = create_tiny_model("pccau", **ABLATIONS[letter])
    module_counts = (
        len(network.pyramid),
        count_modules(network, DualCrossAttention),
        count_modules(network, FusionAttention),
    )
    assert module_counts == (pyramid, cross_attention_count, fusion_count)
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())


@pytest.mark.parametrize("name", ["pccau", "msau"])
def test_activations_of_two_512_px_crops_fit_in_12_gb(name):
    network, saved_bytes = create_model(name), {}
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.parameters()}

    def record_tensor(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        network(torch.randn(2, 3, 64, 64))
    assert sum(saved_bytes.values()) * (512 / 64) ** 2 < 9e9  # leaves 3 GB for weights, Adam and gradients


def test_msau_and_saunet_have_attention_at_the_expected_levels(create_tiny_model):
    assert [isinstance(layer, SelfAttention) for layer in create_tiny_model("msau").attention] == [
        False,
        True,
        True,
        True,
    ]
    assert compute_receptive_field(create_tiny_model("saunet").attention, 64, 5).all()


def test_residual_unit_with_zero_branch_returns_its_shortcut(create_tiny_model):
    unit, features = ResidualUnit(4, 8, stride=2), torch.randn(2, 4, 8, 8)
    nn.init.zeros_(unit.residual[-1].weight)
    torch.testing.assert_close(unit(features), unit.shortcut(features))
    assert count_modules(create_tiny_model("resunet"), ResidualUnit) == 7


def test_sdunet_has_sweeps_on_two_skips(create_tiny_model):
    assert count_modules(create_tiny_model("sdunet"), Sweeps) == 2


def test_fcn_refines_its_coarse_scores_with_two_finer_stages(create_tiny_model):
    network, images = create_tiny_model("fcn").eval(), torch.randn(1, 3, 32, 32)
    for refinement in network.refinements:
        before = network(images)
        nn.init.ones_(refinement.weight)
        assert not torch.allclose(network(images), before)
    assert before.std() > 0


def test_deeplab_samples_at_three_rates(create_tiny_model):
    aspp = create_tiny_model("deeplabv3plus", dilation=2).decoder.aspp[0]
    columns = [compute_receptive_field(branch, 96, 13).any(0).nonzero().flatten().tolist() for branch in aspp.convs]
    assert columns == [[6], [4, 6, 8], [2, 6, 10], [0, 6, 12], list(range(13))]


def test_pspnet_concatenates_local_and_global_features(create_tiny_model):
    pyramid = create_tiny_model("pspnet").pyramid
    channels = pyramid.out_channels // 2
    assert compute_receptive_field(pyramid, channels, 12, outputs=slice(channels)).sum() == 1
    assert compute_receptive_field(pyramid, channels, 12, outputs=slice(channels, None)).all()


def test_linknet_adds_its_skips(create_tiny_model):
    network, images, decoder_inputs = create_tiny_model("linknet34").eval(), torch.randn(1, 3, 64, 64), []
    network.up[-1].register_forward_pre_hook(lambda _, inputs: decoder_inputs.append(inputs[0]))
    nn.init.zeros_(network.up[-2][-1][0].weight)
    network(images)
    torch.testing.assert_close(decoder_inputs[0], network.encoder(images)[2])


def test_dlinknet_cascade_has_a_receptive_field_of_31(create_tiny_model):
    assert compute_receptive_field(DilatedCascade(16, depth=4), 16, 41).any(0).sum() == 31
    assert isinstance(create_tiny_model("dlinknet").centre, DilatedCascade)


def test_mecanet_mixes_scales_on_skips_and_pools_strips_in_the_decoder(create_tiny_model):
    mixer, features = MultiscaleEncoding(4, scales=2).eval(), torch.randn(1, 4, 9, 9)
    mixer.choose[-1].bias.data[4:] = 50
    torch.testing.assert_close(mixer(features), mixer.layers[1](mixer.layers[0](features)))
    network = create_tiny_model("mecanet")
    assert (count_modules(network, MultiscaleEncoding), count_modules(network, LongRangeContext)) == (3, 4)


def test_saunet_normalizes_after_each_transposed_convolution(create_tiny_model):
    layer_types = [[type(layer) for layer in block] for block in create_tiny_model("saunet").upsample]
    assert layer_types == [[UpConvolution, nn.ReLU, nn.BatchNorm2d]] * 3


@pytest.mark.parametrize("encoder", ["resnet34", "resnet50", "res2net50_26w_4s", "resnest50d"])
def test_coanet_encoder_has_the_authors_dilations(encoder):
    with torch.device("meta"):
        network = create_model("coanet", encoder=encoder, pretrained=False, width=8).eval()
        assert network(torch.empty(1, 3, 32, 40)).shape == (1, 1, 32, 40)
    dilations = [
        {layer.dilation[0] for layer in module.modules() if getattr(layer, "kernel_size", None) == (3, 3)}
        for module in (network.encoder.model.layer3, *network.encoder.model.layer4)
    ]
    assert dilations == [{2}, {4}, {8}, {16}]


def test_coanet_study_starts_with_the_authors_loss_weights_and_learning_rates():
    start = get_study_space("coanet").start
    assert start["connectivity_weight"] / start["dice_weight"] == 0.2
    assert create_model("coanet", encoder="test_resnet", pretrained=False).connectivity_weight == 0.1
    assert (start["learning_rate"] * start["encoder_learning_rate_ratio"], start["learning_rate"]) == (0.01, 0.02)


def test_connectivity_marks_pairs_of_road_pixels():
    road = torch.rand(12, 15).round()
    for index, connectivity in enumerate(compute_connectivity(road[None, None], spacing=2)[0]):
        offset = 2 * (np.array(divmod(index, 3)) - 1)
        np.testing.assert_array_equal(connectivity, road.numpy() * ndimage.shift(road, -offset, order=0))


def test_connectivity_loss_ignores_no_data(create_tiny_model):
    network, images = create_tiny_model("coanet"), torch.randn(2, 3, 30, 30)
    network.eval()
    road, valid = torch.rand(2, 1, 30, 30).round(), torch.ones(2, 1, 30, 30)
    valid[..., 20:] = 0

    def compute_loss(road, valid):
        return network.training_outputs(images, road, valid)[1]

    assert compute_loss(road, valid) == compute_loss(road * valid, valid) > 0
    assert compute_loss(road, valid) != compute_loss(1 - road, valid)
    assert compute_loss(road, 0 * valid) == 0


def test_quantum_stem_output_is_correlated_with_the_image(create_tiny_model):
    images = torch.randn(2, 3, 32, 32)
    stem_output = create_tiny_model("linknet34", quantum=True).apply_stem(images)
    assert 0.8 < torch.corrcoef(torch.stack([images.flatten(), stem_output.flatten()]))[0, 1] < 0.999
