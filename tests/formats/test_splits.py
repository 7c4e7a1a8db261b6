"""A stored run holds a fingerprint of its decoded pixels, labels and splits."""

from aoa.trainers.data import StoredSplit, dataset_from_arrays


def test_split_by_scene_is_stable(arrays):
    dataset = dataset_from_arrays(*arrays)
    assert (dataset.val.names, dataset.test.names) == (("images[0]",), ("images[4]",))
    assert dataset.fingerprint == "ab6b27065da0af11ac1802c08b6992a0"


def test_split_by_block_is_stable(arrays):
    dataset = dataset_from_arrays(*(stack[0].repeat(4, 0).repeat(4, 1) for stack in arrays))
    assert (dataset.val.names, dataset.test.names) == (("images[0] (x 128, y 128)",), ())
    assert dataset.fingerprint == "58f2ea80ecddf1623f088b43360486ba"


def test_format_1_split_of_three_scenes_is_stable(arrays):
    dataset = dataset_from_arrays(*(stack[:3] for stack in arrays), split=StoredSplit("", is_format_1=True))
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (2, 1, 0)
    assert dataset.fingerprint == "12b8bb0c7a4192beef5c83b227ead3e8"
