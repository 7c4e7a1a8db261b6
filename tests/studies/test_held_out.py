"""`evaluate`, `compare` and resuming, on a run that release 0.1.0 made on overlapping tiles and on a new run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from aoa.studies import InputError, TrainedRun, run_study
from aoa.trainers.checkpoints.loading import build_network
from aoa.trainers.checkpoints.serialization import serialize_model
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.data.splits import grouped
from tests.support.sample_files import save_image
from tests.support.tiles import shift_transform, write_tiles

FORMAT_1_RUN = Path(__file__).parents[1] / "formats/format_1/overlapping_tiles"
OPTIONS = {"samples": 320, "final_samples": 0, "crop": 16, "space": {"width": 4, "levels": 2}, "device": "cpu"}


def invert_masks(root):
    for path in root.glob("masks/*"):
        Image.fromarray(255 - np.array(Image.open(path))).save(path)
    return root


def evaluate_data(run, data, **options):
    return TrainedRun(run, device="cpu").evaluate(DataSource(str(data), **options))


def get_counts(scores):
    return scores["scene_count"], scores["left_out_count"]


@pytest.fixture
def tiles(tmp_path):
    return write_tiles(tmp_path / "tiles", 4, 2)


@pytest.fixture
def format_1_run(tmp_path, tiles):
    run = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    config = json.loads((run / "run.json").read_text())
    config["source"]["data"] = str(tiles)
    (run / "run.json").write_text(json.dumps(config))
    return run


@pytest.fixture(scope="module")
def inverted_tiles(tmp_path_factory):
    return invert_masks(write_tiles(tmp_path_factory.mktemp("tiles"), 4, 2))


@pytest.fixture(scope="module")
def new_run(inverted_tiles, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "new"
    run_study("unet", data=inverted_tiles, road_values=0, out=run, trials=2, quiet=True, **OPTIONS)
    return run


def test_format_1_run_keeps_its_split_in_every_command(format_1_run, tiles, command, tmp_path):
    expected = json.loads((format_1_run / "expected.json").read_text())
    assert load_dataset(DataSource(str(tiles))).fingerprint != expected["fingerprint"]
    moved = shutil.copytree(tiles, tmp_path / "moved")
    for arguments in ([], ["--data", moved]):
        scores = json.loads(command("evaluate", format_1_run, "--json", *arguments)[1])
        assert (scores["iou"], scores["scene_count"]) == (pytest.approx(expected["iou"], abs=0.01), expected["scenes"])
        assert "too high" in scores["warnings"][0]
    status, output, _ = command("compare", format_1_run, "--out", tmp_path / "comparison")
    assert (status, "too high" in output) == (0, True)
    result = run_study("unet", data=moved, out=format_1_run, trials=3, quiet=True, **OPTIONS)
    assert len(result.study.trials) == 3
    assert json.loads((format_1_run / "split.json").read_text())["scene_names"]["test"] == expected["test_names"]
    assert command("train", format_1_run, "--samples", 16)[0] == 0
    assert list(TrainedRun(format_1_run).load_dataset().test.names) == expected["test_names"]


def test_format_1_run_identifies_its_scenes_after_others_were_added(format_1_run, tiles):
    write_tiles(tiles, 2, 1, first_scene=10)
    scores = evaluate_data(format_1_run, tiles)
    assert (*get_counts(scores), scores["warnings"]) == (2, 16, [])


def test_format_1_run_says_when_it_cannot_identify_its_scenes(format_1_run, tiles, tmp_path):
    for path in tiles.glob("*/0_0_0.*"):
        path.unlink()
    with pytest.raises(InputError, match="no record of which ones trained it"):
        evaluate_data(format_1_run, tiles)
    shutil.rmtree(tiles)
    scores = evaluate_data(format_1_run, write_tiles(tmp_path / "other", 1, 1, first_scene=10))
    assert get_counts(scores) == (1, None)
    assert "no record" in scores["warnings"][0]


def test_format_1_run_with_corrected_labels_predicts_and_says_why_it_cannot_resume(format_1_run, tiles, tmp_path):
    """Release 0.1.0 ignored a mask's georeference, so it gave this data the run's fingerprint."""
    mask_path = tiles / "masks/0_0_0.png"
    save_image(
        mask_path.with_suffix(".tif"),
        np.array(Image.open(mask_path)),
        crs="EPSG:32611",
        transform=shift_transform(8, 8),
    )
    mask_path.unlink()
    with pytest.raises(InputError, match=r"0\.1\.0.*0_0_0\.tif.*cannot be resumed"):
        run_study("unet", data=tiles, out=format_1_run, trials=3, quiet=True, **OPTIONS)
    (map_path,) = TrainedRun(format_1_run).predict([tiles / "images/0_0_0.tif"], tmp_path / "maps")
    assert Image.open(map_path).size == (64, 64)


def test_new_run_keeps_its_split_when_the_rules_change(new_run, inverted_tiles, tmp_path, monkeypatch):
    monkeypatch.setenv("AOA_TUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(grouped, "get_hash_sort_key", lambda region: region.name)
    trained = TrainedRun(new_run)
    assert trained.load_dataset().fingerprint == trained.run_config.fingerprint
    assert load_dataset(DataSource(str(inverted_tiles), road_values=(0,))).fingerprint != trained.run_config.fingerprint


def test_evaluate_leaves_out_the_scenes_that_trained_or_chose_the_model(new_run, inverted_tiles, tmp_path, command):
    grown = shutil.copytree(inverted_tiles, tmp_path / "grown")
    assert evaluate_data(new_run, grown) == TrainedRun(new_run, device="cpu").evaluate()
    shutil.copytree(invert_masks(write_tiles(tmp_path / "added", 1, 1, first_scene=10)), grown, dirs_exist_ok=True)
    output = command("evaluate", new_run, "--data", grown)[1]
    assert "the given data (5 scenes)" in output
    assert "Left out 12 scene(s)" in output
    recut = invert_masks(write_tiles(tmp_path / "recut", 4, 3, ".png", stride=16))
    assert get_counts(evaluate_data(new_run, recut)) == (9, 27)


def test_evaluate_refuses_data_that_consists_of_seen_scenes(new_run, inverted_tiles):
    stem = Path(TrainedRun(new_run).load_dataset().train.names[0]).stem
    with pytest.raises(InputError, match="No scene is left"):
        evaluate_data(new_run, inverted_tiles, images=f"images/{stem}.tif", masks=f"masks/{stem}.png")


def test_evaluate_inherits_the_road_values(new_run, tmp_path):
    normal = write_tiles(tmp_path / "normal", 1, 1, first_scene=10)
    inverted = invert_masks(shutil.copytree(normal, tmp_path / "inverted"))
    assert evaluate_data(new_run, inverted) == evaluate_data(new_run, normal, road_values=(255,))
    with pytest.raises(InputError, match=r"run's road values \[0\]"):
        evaluate_data(new_run, normal)


def test_compare_ranks_by_validation_and_shows_test(new_run, tmp_path, command):
    other = shutil.copytree(new_run, tmp_path / "untrained")
    metadata = TrainedRun(new_run).metadata
    metadata = metadata.model_copy(update={"final": True, "validation": {"iou": 1.0}, "threshold": 0.999})
    (other / "best.safetensors").write_bytes(serialize_model(build_network(metadata), metadata))
    output = command("compare", new_run, other, "--out", tmp_path / "comparison")[1]
    assert output.index("Val IoU") < output.index("Test IoU")
    table = pandas.read_csv(tmp_path / "comparison/table.csv")
    assert list(table.run) == ["unet (untrained)", "unet (new)"]
    assert table.validation_iou[0] > table.validation_iou[1]
    assert table.iou[0] < table.iou[1] == pytest.approx(TrainedRun(new_run).evaluate()["iou"])
