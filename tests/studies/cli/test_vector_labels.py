import json
import shlex

import numpy as np
import pytest

from aoa.studies.reporting.reproduction import format_reproduction
from aoa.studies.storage.run_directory import RunDirectory
from tests.support.sample_files import save_image
from tests.support.vector_files import create_row_mask, write_city, write_images


def test_label_options_are_stored_inherited_and_reproduced(command, tmp_path):
    data, run, label_filter = write_city(tmp_path / "data"), tmp_path / "run", "highway = 'primary'"
    (tmp_path / "study.toml").write_text(f'road-width = 8\nlabel-filter = "{label_filter}"\n')
    budget = "--trials", 1, "--samples", 8, "--final-samples", 0, "--crop", 32
    status, stdout, _ = command(
        "--study", "dcnn", "--config", tmp_path / "study.toml", "--data", data, "--out", run, *budget
    )
    assert status == 0
    assert "Road width: 8 m\n" in stdout
    source = json.loads((run / "run.json").read_text())["source"]
    assert (source["road_width"], source["label_filter"]) == (8, label_filter)
    reproduction, _ = format_reproduction(RunDirectory(run).read_config(), run)
    assert shlex.join(["--road-width", "8.0", "--label-filter", label_filter]) in reproduction

    arguments = "evaluate", run, "--json", "--data"
    inherited = command(*arguments, write_city(tmp_path / "other", [7]))
    assert inherited[0] == 0
    assert inherited[1] != command(*arguments, tmp_path / "other", "--label-filter", "1=1")[1]

    # A raster mask of the expected labels scores the same, and the inherited options leave it unchanged.
    rasters = write_images(tmp_path / "rasters", first=7)
    save_image(rasters / "masks/tile_7.png", create_row_mask((6, 14)))
    assert json.loads(command(*arguments, rasters)[1])["iou"] == json.loads(inherited[1])["iou"] > 0
    assert "--label-filter applies to vector labels" in command(*arguments, rasters, "--label-filter", "1=1")[2]


def test_check_data_points_out_raster_centerlines(command, tmp_path, monkeypatch):
    monkeypatch.setattr("aoa.trainers.data.draw_contact_sheet", lambda *_: None)
    save_image(write_images(tmp_path) / "masks/tile_0.png", np.eye(64, dtype=bool) | create_row_mask((9, 10), (50, 51)))
    assert "centerlines of about 1 px. Widen them with --road-width" in command("check-data", tmp_path)[1]
    stdout = command("check-data", tmp_path, "--road-width", 5)[1]
    assert "Road width: 5 m" in stdout
    assert "Warning" not in stdout


@pytest.mark.parametrize(
    ("option", "value"),
    [("--road-width", "0"), ("--road-width", "nan"), ("--road-width", "6m"), ("--label-filter", " ")],
)
def test_invalid_label_option(command, tmp_path, option, value):
    status, _, stderr = command("check-data", tmp_path, option, value)
    assert status == 2
    assert option[2:] in stderr.replace("_", "-")
