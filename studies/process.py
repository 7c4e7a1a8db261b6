"""Allocator and garbage collector settings for the command-line and worker processes."""

import atexit
import ctypes
import gc
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's mallopt parameter numbers
_NEW_OBJECTS_PER_COLLECTION = 100_000


def speed_up_process() -> None:
    """Configure the allocator and the garbage collector of this process. Call it before importing torch."""
    # Garbage collection takes a third of torch's import time, and runs again at exit.
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    # On a CPU, faulting in small pages can take half the time of a prediction.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":  # by default it unmaps and remaps the tensors of every step
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
