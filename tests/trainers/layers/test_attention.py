import pytest
import torch
from torch import nn

from aoa.trainers.layers.attention import DualCrossAttention, FusionAttention, SelfAttention
from tests.support.networks import compute_receptive_field

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_self_attention_with_one_cell_per_pixel_matches_multihead_attention():
    attention, reference = SelfAttention(8, heads=2, key_grid=4), nn.MultiheadAttention(8, 2, batch_first=True)
    attention.project = nn.Identity()
    reference.load_state_dict(
        {
            "in_proj_weight": torch.cat([attention.query.weight, attention.key_value.weight]),
            "in_proj_bias": torch.cat([attention.query.bias, attention.key_value.bias]),
            "out_proj.weight": torch.eye(8),
            "out_proj.bias": torch.zeros(8),
        }
    )
    features = torch.randn(2, 8, 4, 4)
    tokens = features.flatten(2).mT
    torch.testing.assert_close(attention(features).flatten(2).mT, tokens + reference(tokens, tokens, tokens)[0])


def test_bfloat16_output_and_gradient_are_close_to_float32():
    torch.manual_seed(0)
    attention, feature_maps = DualCrossAttention(8, heads=2, key_grid=3), 3 * torch.randn(2, 2, 8, 6, 6)
    results = []
    for low_precision in (False, True):
        with torch.autocast("cpu", enabled=low_precision):
            output = attention(*feature_maps).float()
        results.append([output, *torch.autograd.grad((output * feature_maps[0]).sum(), attention.queries[0].weight)])
    for full_precision, rounded in zip(*results, strict=True):
        assert 0 < (full_precision - rounded).norm() < 0.04 * full_precision.norm()


def test_fusion_attention_is_a_softmax_over_its_two_inputs():
    fusion, (first, second) = FusionAttention(6), torch.randn(2, 3, 5, 6)
    weights = fusion.importance(torch.cat([first, second], dim=2)).softmax(2)
    torch.testing.assert_close(fusion(first, second), weights[..., :1] * first + weights[..., 1:] * second)


def test_cross_attention_output_depends_on_all_of_the_other_input():
    attention, first_input = DualCrossAttention(8, heads=2, key_grid=2), torch.randn(1, 8, 9, 9)
    attention.fusion.forward = lambda first, second: first
    attention.forward = lambda other, forward=attention.forward: forward(first_input, other)
    assert compute_receptive_field(attention, 8, 9, outputs=0).all()
