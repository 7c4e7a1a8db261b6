"""Worker pools: local processes through joblib's loky, or a Dask cluster."""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from importlib import import_module
from itertools import count
from typing import Any, Protocol

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

from aoa.studies.errors import format_error
from aoa.studies.execution.worker import WorkerJob, run_worker
from aoa.studies.process import speed_up_process
from aoa.trainers.errors import InputError

_ORPHAN_EXIT_DELAY_SECONDS = 3.0  # time to save a last checkpoint
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_logger = logging.getLogger(__name__)


class Pool(Protocol):
    """Starts workers, each identified by a worker ID."""

    def list_devices(self, name: str) -> list[str]:
        """Return the devices that the `--device` value `name` selects on the workers."""

    def list_worker_ids(self, worker_count: int | None) -> list[Any]:
        """Return the IDs of at most `worker_count` workers that should be running; None selects the default count."""

    def start_worker(self, job: WorkerJob, worker_id: Any) -> Any:
        """Run `job` on `worker_id` and return the future of `run_worker`, which fails if the worker dies."""

    def close(self) -> None:
        """Stop all workers."""


def _list_local_devices(name: str) -> list[str]:
    from aoa.trainers.devices import list_devices

    return list_devices(name)


def _initialize_worker(parent_pid: int, modules: tuple[str, ...]) -> None:
    speed_up_process()
    logging.getLogger("aoa.trainers.devices").setLevel(logging.ERROR)  # the supervisor reports unusable GPUs
    # Ctrl-C and SLURM signal the process group. The supervisor handles the signal, so that workers save their state.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        time.sleep(_ORPHAN_EXIT_DELAY_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()
    for module in modules:
        import_module(module)
    gc.freeze()  # excludes these modules from the garbage collection before each trial


class LocalPool:
    """One executor per worker, because a worker crash breaks its whole executor."""

    def __init__(self, *modules: str) -> None:
        """Start the first worker, so that it imports `modules` concurrently with the supervisor's own imports."""
        self._modules = modules
        self._executors: dict[int, ProcessPoolExecutor] = {}
        self._started_worker_ids: set[int] = set()
        self._submit(0, os.getpid)

    def _submit(self, worker_id: int, *call: Any) -> Any:
        if worker_id not in self._executors:
            arguments = os.getpid(), self._modules
            self._executors[worker_id] = ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=arguments)
        future = self._executors[worker_id].submit(*call)
        # loky's manager thread crashes if it is shut down before it has dispatched a submitted call.
        while not (future.running() or future.done()):
            time.sleep(0.001)
        return future

    def list_devices(self, name: str) -> list[str]:
        return _list_local_devices(name)

    def list_worker_ids(self, worker_count: int | None) -> list[int]:
        return list(range(worker_count or 1))

    def start_worker(self, job: WorkerJob, worker_id: int) -> Any:
        if worker_id in self._started_worker_ids:
            self._executors.pop(worker_id).shutdown(kill_workers=True)
        self._started_worker_ids.add(worker_id)
        try:
            return self._submit(worker_id, run_worker, job, worker_id)
        except RuntimeError:  # the process was killed during its imports
            return self.start_worker(job, worker_id)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)


def _list_devices_and_gpu_errors(name: str) -> tuple[list[str], list[str]]:
    from aoa.trainers.devices import find_unusable_gpus, list_devices

    return list_devices(name), [] if name == "cpu" else list(find_unusable_gpus().values())


def _run_pickled_call(pickled_call: bytes) -> Any:
    function, arguments = pickle.loads(pickled_call)
    return function(*arguments)


def _run_in_child_process(pickled_call: bytes) -> Any:
    """Run a call in a new child of the Dask worker.

    Dask's nanny kills a worker by its resident memory, which includes the memory-mapped dataset but not child
    processes. A new process also starts with a working device and with its own thread count. The call stays pickled
    until then, so that neither the Dask worker nor the scheduler imports torch.
    """
    from distributed import get_worker

    multiprocessing.current_process().daemon = False  # a daemonic process may not start children
    # The nanny sets these variables to 1, unless the user has set them.
    thread_count = os.environ.get("OMP_NUM_THREADS", "1")
    thread_count = str(get_worker().state.nthreads) if thread_count == "1" else thread_count
    environment = dict.fromkeys(_THREAD_COUNT_VARIABLES, thread_count)
    executor = ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(), ()), env=environment)
    try:
        return executor.submit(_run_pickled_call, pickled_call).result()
    finally:
        executor.shutdown(kill_workers=True)


class DaskPool:
    """One task on each worker of the Dask scheduler at `address`, including workers that join later."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError('--scheduler needs Dask. In the checkout, run: pip install -e ".[cluster]"') from None
        try:
            self._client = Client(address, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}. {format_error(error)}") from None
        self._futures: dict[str, Any] = {}
        self._slots: dict[str, int] = {}

    def _submit(self, function: Callable, *arguments: Any, worker_id: str | None = None) -> Any:
        pickled_call = cloudpickle.dumps((function, arguments))
        return self._client.submit(_run_in_child_process, pickled_call, workers=worker_id, pure=False)

    def list_devices(self, name: str) -> list[str]:
        devices, gpu_errors = self._submit(_list_devices_and_gpu_errors, name).result()
        if gpu_errors:
            _logger.warning("Using %s on a Dask worker. %s", ", ".join(devices), " ".join(gpu_errors))
        return devices

    def list_worker_ids(self, worker_count: int | None) -> list[str]:
        worker_ids = sorted(self._client.nthreads(), key=lambda worker_id: (worker_id not in self._futures, worker_id))
        for worker_id in self._futures.keys() - set(worker_ids):
            self._futures.pop(worker_id).cancel()  # the task would wait indefinitely for the departed worker
            del self._slots[worker_id]
        return worker_ids[:worker_count]

    def start_worker(self, job: WorkerJob, worker_id: str) -> Any:
        # Workers of one host that see the same GPUs are assigned to them round-robin. A restart keeps its slot.
        host = worker_id.rpartition(":")[0]
        used_slots = {slot for other_id, slot in self._slots.items() if other_id.rpartition(":")[0] == host}
        slot = self._slots.setdefault(worker_id, next(slot for slot in count() if slot not in used_slots))
        self._futures[worker_id] = self._submit(run_worker, job, slot, worker_id=worker_id)
        return self._futures[worker_id]

    def close(self) -> None:
        self._client.close()
