"""Device selection on mocked GPUs."""

import pytest
import torch

from aoa.trainers import devices
from aoa.trainers.devices import list_devices, select_device
from aoa.trainers.errors import InputError


@pytest.fixture
def mock_gpus(monkeypatch):
    def install_mocks(*capabilities, architectures=("sm_75", "sm_80", "sm_90a", "compute_100"), init_error=None):
        def initialize_cuda():
            if init_error:
                raise RuntimeError(init_error)

        monkeypatch.setattr(torch.cuda, "init", initialize_cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[torch.device(gpu).index])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(architectures))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    devices.find_unusable_gpus.cache_clear()
    devices._warn_once.cache_clear()
    yield install_mocks
    devices.find_unusable_gpus.cache_clear()


def test_old_driver_falls_back_to_cpu_with_one_warning(mock_gpus, caplog):
    mock_gpus((8, 0), init_error="The NVIDIA driver on your system is too old.")
    assert (select_device(), list_devices()) == (torch.device("cpu"), ["cpu"])
    assert caplog.messages == ["Using cpu. torch cannot use cuda:0: The NVIDIA driver on your system is too old."]


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), "cpu"), ((7, 0), "cpu"), ((7, 5), "cuda"), ((8, 9), "cuda"), ((9, 0), "cuda"), ((12, 0), "cuda")],
)
def test_gpu_is_used_only_if_torch_has_kernels_for_it(mock_gpus, caplog, capability, expected):
    mock_gpus(capability)
    assert select_device() == torch.device(expected)
    assert ("compute capability" in caplog.text) == (expected == "cpu")


def test_gpu_newer_than_binary_kernels_is_not_used(mock_gpus):
    mock_gpus((12, 0), architectures=["sm_80", "sm_90"])
    assert list_devices() == ["cpu"]


def test_rocm_gpu_is_used(mock_gpus):
    mock_gpus((9, 4), architectures=["gfx942"])
    assert list_devices() == ["cuda:0"]


def test_only_unusable_gpu_is_skipped(mock_gpus):
    mock_gpus((6, 1), (8, 0), (8, 6))
    assert list_devices() == list_devices("cuda") == ["cuda:1", "cuda:2"]
    assert select_device() == torch.device("cuda:1")


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_explicitly_requested_unusable_gpu_is_an_error(mock_gpus, name):
    mock_gpus((6, 1))
    with pytest.raises(InputError, match=r"not available.*compute capability 6\.1"):
        select_device(name)


def test_cpu_is_selected_without_querying_gpus(mock_gpus, caplog):
    mock_gpus((8, 0), init_error="too old")
    assert select_device("cpu") == torch.device("cpu")
    assert not caplog.messages
