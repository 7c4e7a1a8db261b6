import json

import torch
from torch import nn

from aoa.trainers.layers.attention import SelfAttention
from aoa.trainers.layers.quantum_stem import QuantumStem
from aoa.trainers.scores.cost import count_flops, count_training_flops, measure_cost, measure_median_seconds

CPU = torch.device("cpu")


def test_measure_cost_counts_convolution_without_side_effects():
    network = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8))
    random_state = torch.get_rng_state()
    cost = json.loads(json.dumps(measure_cost(network, 4, CPU, size=16)))
    assert (cost["parameters"], cost["flops"]) == (4 * 8 * 9 + 3 * 8, 2 * 4 * 8 * 9 * 16 * 16)
    assert cost["fps"] > 0
    assert network.training
    assert network[1].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random_state)


def test_attention_flops_are_counted_on_cpu():
    pixel_count, channel_count = 25, 8
    projections, attention = 4 * pixel_count * channel_count**2, 2 * pixel_count**2 * channel_count
    assert count_flops(SelfAttention(channel_count, 2), torch.randn(1, channel_count, 5, 5)) == 2 * (
        projections + attention
    )


def test_median_excludes_warm_up_call():
    assert measure_median_seconds(lambda: None, CPU, 10, iter([0, 12, 12, 13, 13, 15, 15, 22]).__next__) == 2
    assert measure_median_seconds(lambda: None, CPU, 10, iter([0, 50, 50, 62]).__next__) == 12


def test_quantum_layer_is_charged_for_its_products_and_for_training_its_angles():
    image, expected = torch.zeros(1, 3, 8, 8), 2 * 5 * 3 * 3**5 * 8 * 8
    fixed, trained, searched = (QuantumStem(3, 3, qubits=5, angle_optimizer=name) for name in (None, "gradient", "aoa"))
    assert count_flops(trained, image) == count_training_flops(fixed, image, 4) == expected
    compilation_flops = count_training_flops(trained, image, 1) - expected
    assert compilation_flops > 2 * 5 * 3 * 4**5 * 3**5
    assert count_training_flops(trained, image, 4) == expected + compilation_flops / 4
    assert count_training_flops(searched, image, 4) == count_training_flops(trained, image, 4)
