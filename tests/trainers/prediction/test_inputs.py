"""Which files are predicted, and how their results are named."""

import numpy as np
import pytest
import rasterio.shutil
from PIL import Image

from aoa.trainers.errors import InputError
from aoa.trainers.prediction import predict_files
from tests.support.predictors import GEOREFERENCE, read_files, read_map
from tests.support.sample_files import generate_scene, save_image, write_scenes


def write_vrt(path, sources):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{index}"><SimpleSource><SourceFilename relativeToVRT="1">{name}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for index, (name, band) in enumerate(sources, 1)
    )
    path.write_text(f'<VRTDataset rasterXSize="48" rasterYSize="40">{bands}</VRTDataset>')


def test_directory_input_reads_every_format_and_name(tmp_path, predictor):
    (image, road), directory = generate_scene(), tmp_path / "in"
    for name in ("site_map.tif", "GT_zone1.tif"):
        save_image(directory / name, image, **GEOREFERENCE)
    save_image(directory / "b.webp", image, lossless=True)
    rasterio.shutil.copy(directory / "site_map.tif", directory / "c.jp2", "JP2OpenJPEG", reversible=True, quality=100)
    write_vrt(directory / "d.vrt", [("site_map.tif", band) for band in (1, 2, 3)])
    paths = predict_files(predictor, [directory], tmp_path / "out")
    assert {path.stem for path in paths} == {"site_map", "GT_zone1", "b", "c", "d"}
    assert all((read_map(path) == 255 * road).all() for path in paths)


def test_vrt_replaces_its_single_band_and_same_stem_sources(tmp_path, predictor, capsys):
    image, road = generate_scene()
    for band in range(3):
        save_image(tmp_path / f"in/B{band}.tif", image[..., band])
    write_vrt(tmp_path / "in/stack.vrt", [(f"B{band}.tif", 1) for band in range(3)])
    save_image(tmp_path / "in/scene.tif", image)
    write_vrt(tmp_path / "in/scene.vrt", [("scene.tif", band) for band in (1, 2, 3)])
    paths = predict_files(predictor, [tmp_path / "in"], tmp_path / "out")
    assert [(path.stem, (read_map(path) == 255 * road).all()) for path in paths] == [("scene", True), ("stack", True)]
    stderr = capsys.readouterr().err
    assert all(name in stderr for name in ("B0.tif", "B1.tif", "B2.tif", "scene.tif"))


@pytest.mark.parametrize("output_name", ["out", "."])
def test_masks_unsupported_files_and_earlier_results_are_skipped_and_named(tmp_path, predictor, capsys, output_name):
    write_scenes(tmp_path, 2, "train/{}_sat.jpg", "train/{}_mask.png")
    save_image(tmp_path / "other.bmp", generate_scene()[0])
    for _ in range(2):
        paths = predict_files(predictor, [tmp_path, tmp_path / "train/0_sat.jpg"], tmp_path / output_name)
        assert [path.name for path in paths] == ["0_sat.tif", "1_sat.tif"]
    stderr = capsys.readouterr().err
    assert all(name in stderr for name in ("0_mask.png", "1_mask.png", "other.bmp", "0_sat.tif", "1_sat_overlay.png"))


@pytest.mark.parametrize("pattern", [".", "*", "*/*/*.png"], ids=["root", "directories", "files"])
def test_repeated_stems_keep_their_subdirectories(tmp_path, predictor, pattern):
    names = ["17/1/5", "18/1/5", "18/2/5", "18/2/6"]
    for seed, name in enumerate(names):
        save_image(tmp_path / f"tiles/{name}.png", generate_scene(seed)[0])
    inputs = [tmp_path / "tiles"] if pattern == "." else sorted((tmp_path / "tiles").glob(pattern))
    paths = predict_files(predictor, inputs, tmp_path / "out")
    assert paths == [tmp_path / f"out/{name}.tif" for name in names]
    assert all((read_map(path) == 255 * generate_scene(seed)[1]).all() for seed, path in enumerate(paths))
    assert len(read_files(tmp_path / "out")) == 2 * len(names)


def test_all_invalid_inputs_are_reported_before_any_output(tmp_path, predictor):
    image = generate_scene()[0]
    save_image(tmp_path / "in/valid.png", image)
    save_image(tmp_path / "in/VALID.jpg", image)
    save_image(tmp_path / "in/gray.png", image[..., 0])
    save_image(tmp_path / "in/six.tif", np.dstack([image, image]), photometric="minisblack")
    save_image(tmp_path / "in/uint16.tif", image * np.uint16(8))
    save_image(tmp_path / "in/unit.tif", image / 255)
    with pytest.raises(InputError, match="Found 6 ") as error:
        predict_files(predictor, [tmp_path / "in", tmp_path / "absent.png"], tmp_path / "out")
    assert all(name in str(error.value) for name in ("VALID", "gray", "six", "uint16.tif", "unit", "absent"))
    assert not (tmp_path / "out").exists()


def test_other_encodings_of_same_pixels_are_accepted(tmp_path, predictor):
    image, road = generate_scene()
    save_image(tmp_path / "float.tif", image.astype(np.float32))
    save_image(tmp_path / "rgba.png", Image.fromarray(image).convert("RGBA"))
    paths = predict_files(predictor, [tmp_path], tmp_path / "out")
    assert [(read_map(path) == 255 * road).all() for path in paths] == [True, True]
