"""Compiled kernels of the quanvolution. Their compilers are slow to import, so callers import them on first use."""

import os

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_traced() -> bool:
    """Return whether an exporter, a compiler or a FLOP counter records torch operations, and so would miss a kernel."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()


def supports_numba(*tensors: Tensor) -> bool:
    """Return whether a Numba kernel can replace the torch operations on `tensors`."""
    return not is_traced() and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def supports_triton(*tensors: Tensor) -> bool:
    """Return whether the Triton kernel is enabled, and can replace the torch operations on `tensors`."""
    is_enabled = not is_traced() and os.environ.get("AOA_TUNE_TRITON") == "1"
    return is_enabled and all(tensor.is_cuda and tensor.dtype == torch.float32 for tensor in tensors)
