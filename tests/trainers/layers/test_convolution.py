import pytest
import torch
from torch import nn

from aoa.trainers.layers.convolution import UpConvolution


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(2, 2), (4, 2, 1), (3, 2, 1, 1)])
def test_output_and_gradients_match_conv_transpose2d(shape, layout):
    torch.manual_seed(0)
    up_convolution, reference = UpConvolution(6, 4, *shape), nn.ConvTranspose2d(6, 4, *shape)
    reference.load_state_dict(up_convolution.state_dict())
    features = torch.randn(2, 6, 3, 5).contiguous(memory_format=layout).requires_grad_()

    def compute_output_and_gradients(layer):
        output = layer(features)
        return output, *torch.autograd.grad(output.square().sum(), [features, *layer.parameters()])

    torch.testing.assert_close(compute_output_and_gradients(up_convolution), compute_output_and_gradients(reference))
