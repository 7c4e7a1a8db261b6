import pytest
import torch

from aoa.trainers.layers.strips import StripConvolution, StripPooling
from tests.support.networks import compute_receptive_field

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_strip_convolutions_run_in_four_different_directions():
    row = torch.zeros(9, 9, dtype=torch.bool)
    row[4] = True
    diagonal = torch.eye(9, dtype=torch.bool)
    for output, line in enumerate([row, row.T, diagonal, diagonal.flip(1)]):
        assert torch.equal(compute_receptive_field(StripConvolution(2, 1), 2, 9, outputs=output), line)


def test_strip_pooling_reads_whole_rows_and_columns():
    cross = torch.zeros(9, 9, dtype=torch.bool)
    cross[3:6], cross[:, 3:6] = True, True
    assert torch.equal(compute_receptive_field(StripPooling(4), 4, 9), cross)
