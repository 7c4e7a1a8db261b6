import json

import pytest

from tests.support.sample_files import write_scenes
from tests.support.tiles import write_tiles


@pytest.mark.parametrize("out", ["images/0.png", "masks/1.png", "notes/plan.png", "../link.png"])
def test_contact_sheet_never_overwrites_a_file_of_the_data(tmp_path, command, out):
    data = write_scenes(write_scenes(tmp_path / "data"), 1, "notes/plan.png", None)
    (tmp_path / "link.png").symlink_to(data / "images/2.png")
    content = (data / out).read_bytes()
    status, _, errors = command("check-data", data, "--out", data / out)
    assert (status, "would overwrite" in errors) == (2, True)
    assert (data / out).read_bytes() == content


@pytest.mark.parametrize("arguments", [[], ["--out", "labels_preview.png"]])
def test_contact_sheet_in_the_data_directory_changes_nothing(tmp_path, command, monkeypatch, arguments):
    monkeypatch.chdir(write_scenes(tmp_path, image="{}_sat.png", mask="{}_mask.png"))
    first_result = command("check-data", ".", "--json", *arguments)
    assert json.loads(first_result[1])["scenes"] == 4
    assert command("check-data", ".", "--json", *arguments) == first_result


def test_check_data_and_study_name_skipped_files_and_overlap(tmp_path, command):
    write_tiles(tmp_path / "data/train", 2, 1)
    write_tiles(tmp_path / "data/val", 1, 1)
    (tmp_path / "data/train/images/extra.bmp").touch()
    output = command("check-data", tmp_path / "data", "--out", tmp_path / "sheet.png")[1]
    assert "train: train/images/0_0_0.tif, train/images/1_0_0.tif" in output
    # The unknown device ends the study after the data is loaded.
    study_output = command("--study", "dcnn", "--data", tmp_path / "data", "--out", tmp_path / "run", "--device", "x")[
        1
    ]
    for text in (output, study_output):
        assert "(not a supported image format): extra.bmp" in text
        assert "val/images/0_0_0.tif (val) with train/images/0_0_0.tif (train)" in text
