import pytest
import torch

from aoa.search_spaces import get_space
from aoa.trainers.hyperparameters import TRAINING_HYPERPARAMETER_NAMES
from aoa.trainers.models import create_model


@pytest.fixture
def create_tiny_model():
    """A factory for networks at the smallest width of their compact space, with timm's test ResNet as encoder."""

    def create_network(name, bands=3, seed=0, **overrides):
        space = get_space(name, compact=True)
        settings = {
            key: value
            for key, value in {**space.fixed, **space.start}.items()
            if key not in TRAINING_HYPERPARAMETER_NAMES
        }
        settings |= {key: space.parameters[key].low for key in ("width", "dropout") if key in space.parameters}
        if "encoder" in settings:
            settings["encoder"] = "test_resnet"
        torch.manual_seed(seed)
        return create_model(name, bands, **{"pretrained": False, **settings, **overrides})

    return create_network


@pytest.fixture
def seeded_torch():
    torch.manual_seed(0)
