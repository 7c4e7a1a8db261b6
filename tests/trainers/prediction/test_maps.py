"""A map has its input's grid and georeference."""

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from aoa.trainers.data.visualization import ROAD_COLOR
from aoa.trainers.prediction import overlay, predict_files
from tests.support.predictors import GEOREFERENCE, read_map
from tests.support.sample_files import generate_scene, save_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
POINTS = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]


def get_coordinates(points):
    return [(point.row, point.col, point.x, point.y) for point in points]


@pytest.mark.parametrize("strip_value_count", [1, 100_000])
def test_map_keeps_size_georeference_and_no_data(tmp_path, monkeypatch, predictor, strip_value_count):
    monkeypatch.setattr("aoa.trainers.data.rasters.base.STRIP_VALUES", strip_value_count)
    monkeypatch.setattr(overlay, "MAX_OVERLAY_SIZE", 120)
    image, road = generate_scene(1, (333, 301))
    image[:, 250:], road[:, 250:] = 255, False
    source, events = save_image(tmp_path / "a.b.tiff", image, **GEOREFERENCE), []
    (path,) = predict_files(predictor, [source], tmp_path / "out", progress=lambda *event: events.append(event))
    with rasterio.open(path) as file:
        assert {"crs": file.crs, "transform": file.transform} == GEOREFERENCE
        assert (file.read(1) == 255 * road).all()
        valid = file.read_masks(1) > 0
    assert valid[:, :250].all()
    assert not valid[:, 250:].any()
    assert events[-1] == ("Predicting", road.size, road.size)
    Image.open(tmp_path / "out/a.b_overlay.png").verify()
    preview = np.asarray(Image.open(tmp_path / "out/a.b_overlay.png"), int)
    assert np.abs(preview[road[::3, ::3] & road[2::3, ::3]] - ROAD_COLOR).mean() < 45
    predict_files(predictor, [source], tmp_path / "out", probabilities=True)
    np.testing.assert_allclose(read_map(path), predictor.probabilities(image, valid), atol=1e-6)
    assert sorted(file.name for file in path.parent.iterdir()) == ["a.b.tif", "a.b_overlay.png"]


@pytest.mark.parametrize("probabilities", [False, True])
def test_map_is_cloud_optimized(tmp_path, predictor, probabilities):
    image = np.full((40, 1100, 3), 50, np.uint8)
    image[21] = 200
    source = save_image(tmp_path / "a.tif", image, **GEOREFERENCE)
    with rasterio.open(*predict_files(predictor, [source], tmp_path / "out", probabilities=probabilities)) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.block_shapes, file.overviews(1)) == ([(512, 512)], [2, 4])
        assert file.read(1, out_shape=(10, 275)).argmax(axis=0).tolist() == [5] * 275


def test_world_file_and_sidecar_crs_reach_map(tmp_path, predictor):
    save_image(tmp_path / "b é.png", generate_scene()[0])
    (tmp_path / "b é.pgw").write_text("2\n0\n0\n-2\n101\n199\n")
    (tmp_path / "b é.png.aux.xml").write_text("<PAMDataset><SRS>EPSG:32619</SRS></PAMDataset>")
    with rasterio.open(*predict_files(predictor, [tmp_path], tmp_path / "out")) as file:
        assert (file.crs, file.transform) == (GEOREFERENCE["crs"], rasterio.Affine(2, 0, 100, 0, -2, 200))


@pytest.mark.parametrize("profile", ["GDALGeoTIFF", "BASELINE"], ids=["internal", "aux.xml"])
def test_control_points_reach_map(tmp_path, predictor, profile):
    source = save_image(tmp_path / "a.tif", generate_scene()[0], gcps=POINTS, crs=GEOREFERENCE["crs"], profile=profile)
    assert (tmp_path / "a.tif.aux.xml").exists() == (profile == "BASELINE")
    with rasterio.open(*predict_files(predictor, [source], tmp_path / "out")) as file:
        assert (get_coordinates(file.gcps[0]), file.gcps[1]) == (get_coordinates(POINTS), GEOREFERENCE["crs"])


@pytest.mark.parametrize(("option", "sidecar"), [("RPB", "a.RPB"), ("RPCTXT", "a_RPC.TXT")])
def test_rpc_sidecar_reaches_map(tmp_path, predictor, option, sidecar):
    terms = np.eye(20).tolist()
    rpcs = RPC(600, 500, 36.1, 1e-3, terms[0], terms[2], 20, 20, -115.2, 1e-3, terms[0], terms[1], 24, 24)
    source = save_image(tmp_path / "a.tif", generate_scene()[0], rpcs=rpcs, profile="BASELINE", **{option: "YES"})
    assert (tmp_path / sidecar).exists()
    with rasterio.open(*predict_files(predictor, [source], tmp_path / "out")) as file:
        assert (file.rpcs.lat_off, file.rpcs.line_num_coeff) == (36.1, terms[2])


def test_crs_that_geotiff_cannot_hold_reaches_map(tmp_path, predictor):
    crs = rasterio.CRS.from_proj4("+proj=eqearth +lon_0=11 +datum=WGS84")
    source = save_image(tmp_path / "a.tif", generate_scene()[0], **GEOREFERENCE | {"crs": crs})
    for _ in range(2):
        (path,) = predict_files(predictor, [source], tmp_path / "out")
        with rasterio.open(path) as file:
            assert file.crs == crs
    assert not list(path.parent.glob(".*"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_map_matches_displayed_exif_orientation(tmp_path, predictor, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    source = save_image(tmp_path / "a.jpg", generate_scene(3)[0], exif=exif, quality=100, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(source))).mean(axis=2) > 119.5
    actual = read_map(*predict_files(predictor, [source], tmp_path / "out")) > 0
    assert actual.shape == expected.shape
    assert (actual == expected).mean() > 0.999
