"""`DaskPool` on a local cluster with a nanny, with `run_worker` replaced by small functions."""

import mmap
import os
import time

import psutil
import pytest

from aoa.studies.errors import DeviceError
from aoa.studies.execution import pools
from aoa.trainers.errors import InputError

distributed = pytest.importorskip("distributed")
MEMORY_LIMIT_BYTES = 400 << 20


@pytest.fixture(scope="module")
def pool():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": MEMORY_LIMIT_BYTES}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=3, **options) as cluster:
        pool = pools.DaskPool(cluster.scheduler_address)
        yield pool
        pool.close()


@pytest.fixture
def run_on_worker(pool, monkeypatch):
    def run_function(function):
        monkeypatch.setattr(pools, "run_worker", lambda job, slot: function(slot))
        return pool.start_worker(None, *pool.list_worker_ids(None)).result(timeout=120)

    return run_function


def test_memory_mapped_data_does_not_count_against_memory_limit(run_on_worker, tmp_path):
    def read_mapped_file(slot):
        with (tmp_path / "pixels").open("wb+") as file:
            file.truncate(MEMORY_LIMIT_BYTES)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pixels:
                assert not any(pixels[:: mmap.PAGESIZE])
                time.sleep(0.5)  # the nanny measures every 100 ms
                return psutil.Process().memory_info().rss

    assert run_on_worker(read_mapped_file) > MEMORY_LIMIT_BYTES


def test_thread_count_is_that_of_dask_worker(run_on_worker):
    assert run_on_worker(lambda slot: (os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"])) == ("3", "3")


def test_process_with_broken_device_is_replaced_and_keeps_its_slot(run_on_worker):
    def raise_device_error(slot):
        raise DeviceError(os.getpid(), slot)

    with pytest.raises(DeviceError) as error:
        run_on_worker(raise_device_error)
    broken_pid, broken_slot = error.value.args
    assert not psutil.pid_exists(broken_pid)
    assert run_on_worker(lambda slot: slot) == broken_slot


def test_invalid_device_is_reported_as_input_error(pool):
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        pool.list_devices("cuda:99")
