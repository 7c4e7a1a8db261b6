"""Attribute names are checkpoint keys, and the order of the parameters indexes the optimizer state."""

import hashlib

import pytest
import torch

from aoa.trainers import create_model
from aoa.trainers.models import MODELS

# name, or name+setting with the value 1: the key count, and a digest of the ordered keys and shapes
EXPECTED = {
    "qdcnn": (75, "a43d2594cc694613"),
    "qcnn": (75, "a43d2594cc694613"),
    "dcnn": (74, "d6f55549d09994f6"),
    "pccau": (254, "baf6d05c1dd2fbaf"),
    "msau": (125, "7bb214cc2758ffdc"),
    "unet": (118, "400a3267dd280a1e"),
    "resunet": (95, "e6a2218cd9cc4cae"),
    "sdunet": (304, "ca2a4a49ef51c8a1"),
    "saunet": (132, "2475484c491d5536"),
    "fcn": (34, "5df71a41f30c5519"),
    "deeplabv3plus": (375, "5c1d31cff07e91ab"),
    "pspnet": (346, "0f0b30444fd13024"),
    "linknet34": (294, "1d04cc5f4d4fefd6"),
    "dlinknet": (302, "76cfb601a00c9ba4"),
    "coanet": (782, "2f63a9179356a6e6"),
    "mecanet": (400, "647d6c562827ce1d"),
    "unet+quantum": (126, "6330481a03c9969b"),
    "sdunet+revision": (300, "9ea3411090e3f43f"),
    "saunet+revision": (117, "69ff7dd4c8b01e70"),
    "dcnn+early_pooling": (68, "936f4e8e44661500"),
}


@pytest.mark.parametrize("variant", list(MODELS | EXPECTED))
def test_state_dict_keys_and_shapes_are_stable(variant):
    name, _, setting = variant.partition("+")
    is_quantum = name.startswith("q") or setting == "quantum"  # circuits are simulated on construction
    with torch.device("cpu" if is_quantum else "meta"):
        network = create_model(name, 3, pretrained=False, **({setting: 1} if setting else {}))
    state = network.state_dict()
    lines = [f"{key} {tuple(value.shape)}" for key, value in state.items()] + list(dict(network.named_parameters()))
    assert (len(state), hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]) == EXPECTED[variant]
