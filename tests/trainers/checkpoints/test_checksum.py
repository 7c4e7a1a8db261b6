import pytest
import safetensors.torch
import torch

from aoa.trainers.checkpoints.checksum import verify_checkpoint
from aoa.trainers.checkpoints.metadata import CHECKPOINT_FORMAT, CorruptCheckpointError
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_checkpoint

TENSORS = {"weight": torch.arange(6.0), "count": torch.tensor([3])}
CONTENT = serialize_checkpoint(TENSORS, {"step": 41})


def test_checksummed_file_is_deterministic_and_valid_safetensors():
    assert serialize_checkpoint(TENSORS, {"step": 41}) == CONTENT
    torch.testing.assert_close(safetensors.torch.load(CONTENT), TENSORS)
    assert deserialize_checkpoint(CONTENT)[1] == {"format": CHECKPOINT_FORMAT, "step": 41}


def test_every_truncation_is_detected():
    for size in range(len(CONTENT)):
        with pytest.raises(CorruptCheckpointError, match="some-name is damaged"):
            verify_checkpoint(CONTENT[:size], "some-name")


def test_every_bit_flip_is_detected():
    key_offset = CONTENT.index(b"crc32")  # a file without this key is read like one of release 0.1.0
    for offset in set(range(len(CONTENT))) - set(range(key_offset, key_offset + 5)):
        for bit in range(8):
            damaged = bytearray(CONTENT)
            damaged[offset] ^= 1 << bit
            with pytest.raises(CorruptCheckpointError):
                verify_checkpoint(bytes(damaged), "some-name")


def test_corrupt_tensor_data_is_not_deserialized(tmp_path):
    (tmp_path / "state.safetensors").write_bytes(CONTENT[:-4] + bytes(4))
    with pytest.raises(CorruptCheckpointError, match=r"state\.safetensors is damaged"):
        deserialize_checkpoint(tmp_path / "state.safetensors")
