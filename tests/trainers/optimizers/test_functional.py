import subprocess
import sys

import pytest
import torch

from aoa.trainers.hyperparameters import OPTIMIZERS, TrainingHyperparameters
from aoa.trainers.optimizers.functional import FunctionalOptimizer


def create_torch_optimizers(name, layer):
    options = {"lr": 0.05, "weight_decay": 0.1}
    if name == "sgd":
        return [torch.optim.SGD(layer.parameters(), momentum=0.8, **options)]
    if name == "muon":
        return [
            torch.optim.Muon([layer.weight], momentum=0.8, adjust_lr_fn="match_rms_adamw", **options),
            torch.optim.AdamW([layer.bias], betas=(0.8, 0.999), **options),
        ]
    optimizer_class = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    return [optimizer_class(layer.parameters(), betas=(0.8, 0.999), **options)]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_update_matches_torch_optimizers_under_loss_scaling(name):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    linear = torch.nn.Linear(27, 4)  # torch's Muon takes only matrices, so the reference runs on unfolded patches
    linear.load_state_dict({"weight": convolution.weight.flatten(1), "bias": convolution.bias})
    hyperparameters = TrainingHyperparameters(momentum=0.8, optimizer=name, weight_decay=0.1)
    optimizer, scaler = (
        FunctionalOptimizer(convolution.named_parameters(), hyperparameters),
        torch.amp.GradScaler("cpu"),
    )
    references = create_torch_optimizers(name, linear)
    for images in [*torch.randn(3, 2, 3, 8, 8), torch.full((2, 3, 8, 8), torch.inf)]:
        optimizer.zero_grad()
        scaler.scale(convolution(images).square().mean()).backward()
        scaler.step(optimizer, 0.05)
        scaler.update()
        if images.isfinite().all():  # the scaler skips a step that overflows
            linear.zero_grad()
            linear(torch.nn.functional.unfold(images, 3).mT).square().mean().backward()
            for reference in references:
                reference.step()
    tolerance = 2e-3 if name == "muon" else 1e-4  # torch's Muon iterates in bfloat16
    torch.testing.assert_close(convolution.weight.flatten(1), linear.weight, atol=tolerance, rtol=0)
    torch.testing.assert_close(convolution.bias, linear.bias, atol=tolerance, rtol=0)


def test_step_does_not_import_the_torch_compiler():
    program = """
import sys, torch
from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.optimizers.functional import FunctionalOptimizer
layer = torch.nn.Linear(2, 2)
layer(torch.ones(2)).sum().backward()
for name in ("sgd", "muon"):
    FunctionalOptimizer(layer.named_parameters(), TrainingHyperparameters(optimizer=name)).step(0.1)
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
