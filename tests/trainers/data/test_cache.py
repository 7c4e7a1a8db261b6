import errno
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from aoa.trainers.data import DataSource, cache, dataset_from_arrays, load_dataset, packing
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, save_image, write_scenes


@pytest.fixture(autouse=True)
def list_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("AOA_TUNE_CACHE", str(tmp_path / "cache"))
    return lambda: [path for path in (tmp_path / "cache/decoded").iterdir() if path.is_dir()]


@pytest.fixture
def source(tmp_path):
    return DataSource(str(write_scenes(tmp_path / "data", image="images/{}.tif")))


def create_dataset(seed):
    return dataset_from_arrays(*zip(generate_scene(seed), generate_scene(seed + 1), strict=True))


def test_simultaneous_loads_decode_once(source):
    events = []
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(lambda _: load_dataset(source, progress=lambda *e: events.append(e)), range(4)))
    assert events.count(("Decoding", 4, 4)) == 1
    assert len({dataset.train.pixels.filename for dataset in datasets}) == 1


def test_changed_file_with_same_size_and_mtime_invalidates_entry(tmp_path, source):
    original_fingerprint = load_dataset(source).fingerprint
    path = tmp_path / "data/images/0.tif"
    status = path.stat()
    save_image(path, generate_scene(9)[0])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert load_dataset(source).fingerprint != original_fingerprint


def test_dataset_is_pickled_by_reference():
    dataset = create_dataset(0)
    payload = pickle.dumps(dataset)
    assert len(payload) < 2000 < dataset.train.pixels.nbytes
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).train.pixels.sum())"
    assert int(subprocess.check_output([sys.executable, "-c", code], input=payload)) == dataset.train.pixels.sum()
    assert pickle.loads(pickle.dumps(replace(dataset.train, names=("changed",)))).names == ("changed",)


def test_only_unused_entries_are_evicted(monkeypatch, list_entries):
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    in_use = create_dataset(0).val
    evicted_payload = pickle.dumps(create_dataset(2))
    create_dataset(4)
    assert len(list_entries()) == 2
    assert (pickle.loads(pickle.dumps(in_use)).pixels == in_use.pixels).all()
    with pytest.raises(InputError, match="was evicted"):
        pickle.loads(evicted_payload)


def test_entry_of_killed_build_is_evicted(source, list_entries):
    code = f"""import os; from aoa.trainers.data import *
load_dataset({source!r}, progress=lambda task, *_: task == "Decoding" and os._exit(9))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    (incomplete_entry,) = list_entries()
    assert len(load_dataset(source).train) == 2
    assert not incomplete_entry.exists()


def test_truncated_entry_is_rebuilt(source, list_entries):
    expected = load_dataset(source).train.pixels.sum()
    (list_entries()[0] / "train.pixels").write_bytes(b"short")
    assert load_dataset(source).train.pixels.sum() == expected


def test_full_disk_raises_input_error_and_leaves_no_entry(monkeypatch, source, list_entries):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(packing.RegionWriter, "write_rows", raise_disk_full)
    with pytest.raises(InputError, match=r"is full.*AOA_TUNE_CACHE"):
        load_dataset(source)
    usage = shutil.disk_usage(source.data)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"needs .* GB"):
        load_dataset(source)
    assert list_entries() == []
