"""Device selection, mixed precision and per-device random state."""

import logging
import re
import warnings
from contextlib import AbstractContextManager
from functools import cache

import torch

from aoa.trainers.errors import InputError

_logger = logging.getLogger(__name__)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`, or for "auto" the first usable of: CUDA, then MPS, then the CPU."""
    device = torch.device(list_devices(name)[0])
    return torch.device("cuda") if name != "cuda:0" and device == torch.device("cuda:0") else device


def list_devices(name: str = "auto") -> list[str]:
    """Like `select_device`, but return every usable GPU unless `name` includes an index."""
    if name == "cpu":
        return [name]
    gpu_errors = find_unusable_gpus()
    gpus = [gpu for index in range(torch.cuda.device_count()) if (gpu := f"cuda:{index}") not in gpu_errors]
    other_devices = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto" or (name == "cuda" and gpus):
        devices = gpus or other_devices[:1]
        if gpu_errors:
            _warn_once(f"Using {', '.join(devices)}. {' '.join(gpu_errors.values())}")
        return devices
    if name not in gpus + other_devices:
        available_names = ", ".join(["auto", *gpus, *["cuda"] * bool(gpus), *other_devices])
        message = f"Device {name!r} is not available. This machine has: {available_names}."
        raise InputError(" ".join([message, *gpu_errors.values()]))
    return [name]


@cache
def find_unusable_gpus() -> dict[str, str]:
    """Return the reason for each GPU that torch counts but cannot use. This creates no CUDA context."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]  # NVML counts them even with an old driver
    if not gpus:
        return {}
    with warnings.catch_warnings(action="ignore"):  # torch's own warnings repeat the reasons
        try:
            torch.cuda.init()
            reasons = {gpu: _find_missing_kernels(gpu) for gpu in gpus}
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            reasons = dict.fromkeys(gpus, " ".join(str(error).split()))
    return {gpu: f"torch cannot use {gpu}: {reason.rstrip('.')}." for gpu, reason in reasons.items() if reason}


def _find_missing_kernels(gpu: str) -> str | None:
    major, minor = torch.cuda.get_device_capability(gpu)
    architectures = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # empty on ROCm
    # Binary code (sm) runs on later minor versions, and PTX (compute) on all later versions.
    if not architectures or any(
        (int(code_major), int(code_minor)) <= (major, minor) and (kind == "compute" or int(code_major) == major)
        for kind, code_major, code_minor in architectures
    ):
        return None
    return (
        f"it has compute capability {major}.{minor}, and torch {torch.__version__} has kernels only for "
        f"{', '.join(torch.cuda.get_arch_list())}. Install a torch build that supports this GPU"
    )


@cache
def _warn_once(message: str) -> None:
    _logger.warning("%s", message)


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype that `device` supports natively, or None: emulation is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "mps":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def autocast(device: torch.device) -> torch.autocast:
    """Return a `torch.autocast` context that is enabled if `device` supports a 16-bit dtype natively."""
    dtype = get_autocast_dtype(device)
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)


def fork_random_state(device: torch.device) -> AbstractContextManager:
    """Return a context that restores the random state of the CPU and of `device` on exit."""
    return torch.random.fork_rng([device.index or 0] if device.type == "cuda" else [])


def seed_device(device: torch.device, seed: int) -> None:
    """Seed the default generator of `device` with `seed`."""
    if device.type == "cpu":  # torch.manual_seed records a stack trace for each kind of device that is not in use
        torch.default_generator.manual_seed(seed)
    elif device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    else:
        torch.mps.manual_seed(seed)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation on any device."""
    # The CPU's and MPS's allocators raise a plain RuntimeError.
    message_matches = any(
        phrase in str(error) for phrase in ("out of memory", "can't allocate memory", "not enough memory")
    )
    return message_matches or isinstance(error, torch.OutOfMemoryError | MemoryError)
