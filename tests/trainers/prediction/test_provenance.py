"""Only an unchanged result of the same input is replaced without `overwrite`."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from aoa.trainers.errors import InputError
from aoa.trainers.prediction import predict_files
from tests.support.predictors import GEOREFERENCE, read_files, read_map
from tests.support.sample_files import generate_scene, save_image


@pytest.fixture
def source(tmp_path, predictor):
    """An image that has been predicted into tmp_path/out."""
    path = save_image(tmp_path / "in/a.tif", generate_scene()[0], **GEOREFERENCE)
    predict_files(predictor, [path], tmp_path / "out")
    return path


def replace_input_pixels(source, output_directory):
    save_image(source, generate_scene(1)[0], **GEOREFERENCE)


def move_input_by_sidecar(source, output_directory):
    source.with_suffix(".tif.aux.xml").write_text("<PAMDataset><GeoTransform>9,1,0,9,0,-1</GeoTransform></PAMDataset>")


def edit_map_pixel(source, output_directory):
    with rasterio.open(output_directory / "a.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(255 - file.read(window=((0, 1), (0, 1))), window=((0, 1), (0, 1)))


def edit_map_transform(source, output_directory):
    with rasterio.open(output_directory / "a.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.transform = rasterio.Affine(1, 0, 9, 0, -1, 9)


def move_map_by_sidecar(source, output_directory):
    move_input_by_sidecar(output_directory / "a.tif", output_directory)


def edit_map_byte(source, output_directory):
    content = bytearray((output_directory / "a.tif").read_bytes())
    content[-300] ^= 1
    (output_directory / "a.tif").write_bytes(content)


def replace_overlay(source, output_directory):
    Image.new("RGB", (4, 4)).save(output_directory / "a_overlay.png")


def leave_only_foreign_overlay(source, output_directory):
    replace_overlay(source, output_directory)
    (output_directory / "a.tif").unlink()


def replace_map(source, output_directory):
    save_image(output_directory / "a.tif", generate_scene()[0])


def write_format_1_map(source, output_directory):
    save_image(output_directory / "a.tif", np.zeros((40, 48), np.uint8), **GEOREFERENCE)
    with rasterio.open(output_directory / "a.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.update_tags(TIFFTAG_SOFTWARE="aoa-tune")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replace_input_pixels, "different image"),
        (move_input_by_sidecar, "different image"),
        (edit_map_pixel, "modified"),
        (edit_map_transform, "modified"),
        (edit_map_byte, "modified"),
        (move_map_by_sidecar, "modified"),
        (replace_overlay, "a_overlay.png exists"),
        (leave_only_foreign_overlay, "a_overlay.png exists"),
        (replace_map, "a.tif exists"),
        (write_format_1_map, "0.1.0"),
    ],
)
def test_conflict_writes_nothing_unless_overwrite(tmp_path, predictor, source, change, message):
    change(source, tmp_path / "out")
    inputs = [save_image(tmp_path / "in/0.png", generate_scene()[0]), source]
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match=f"{message}.*--overwrite"):
        predict_files(predictor, inputs, tmp_path / "out")
    assert read_files(tmp_path) == expected_files
    for overwrite in (True, False):
        path = predict_files(predictor, inputs, tmp_path / "out", overwrite=overwrite)[1]
        assert ((read_map(path) > 0) == (read_map(source) > 119)).mean() > 0.99


def test_unchanged_result_is_replaced_after_moving_and_viewing(tmp_path, predictor, source):
    for path in (source, tmp_path / "out/a.tif"):
        with rasterio.open(path) as file:
            file.stats()  # writes an .aux.xml, as a viewer does
    input_directory, output_directory = source.parent.rename(tmp_path / "x"), (tmp_path / "out").rename(tmp_path / "y")
    assert (output_directory / "a.tif.aux.xml").exists()
    (path,) = predict_files(predictor, [input_directory], output_directory, probabilities=True)
    assert read_map(path).dtype == np.float32
    assert not (output_directory / "a.tif.aux.xml").exists()


@pytest.mark.parametrize("deleted_name", ["a.tif", "a_overlay.png"])
def test_deleted_result_is_written_again(tmp_path, predictor, source, deleted_name):
    expected_files = read_files(tmp_path)
    (tmp_path / "out" / deleted_name).unlink()
    predict_files(predictor, [source], tmp_path / "out")
    assert read_files(tmp_path) == expected_files


def test_map_edited_during_prediction_is_preserved(tmp_path, predictor, source):
    def edit_map(task, *_):
        if task == "Predicting":
            (tmp_path / "out/a.tif").write_text("edited")

    with pytest.raises(InputError, match="--overwrite"):
        predict_files(predictor, [source], tmp_path / "out", progress=edit_map)
    assert (tmp_path / "out/a.tif").read_text() == "edited"


@pytest.mark.parametrize("output_name", ["in", "link"])
def test_overwrite_never_replaces_input(tmp_path, predictor, source, output_name):
    (tmp_path / "link").symlink_to(source.parent)
    expected_content = source.read_bytes()
    with pytest.raises(InputError, match="would overwrite the input"):
        predict_files(predictor, [source], tmp_path / output_name, overwrite=True)
    assert source.read_bytes() == expected_content
