import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.shutil import copy as copy_raster
from rasterio.vrt import WarpedVRT

from aoa.trainers.data import DataSource, load_scenes
from aoa.trainers.data.rasters import base, find_dependencies, open_raster
from aoa.trainers.data.rasters.imagery import read_strips
from aoa.trainers.errors import InputError
from tests.support.sample_files import create_exif, generate_scene, get_georeference, save_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

IMAGE, ROADS = generate_scene()
TRANSFORM = get_georeference()["transform"]
WORLD_FILE = "0.5\n0\n0\n-0.5\n500000.25\n4099999.75\n"


def read_image(path):
    with open_raster(path) as raster:
        _, planes, valid = zip(*read_strips(raster, (1, 2, 3)), strict=True)
    return np.moveaxis(np.concatenate(planes, axis=1), 0, -1), np.concatenate(valid)


def write_vrt(path, source, relative=1):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceFilename relativeToVRT="{relative}">'
        f"{source}</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path.write_text(f'<VRTDataset rasterXSize="48" rasterYSize="40">{bands}</VRTDataset>')
    return path


@pytest.mark.parametrize(
    ("name", "options"), [("a.jp2", {"reversible": True, "quality": 100}), ("a.webp", {"lossless": True})]
)
def test_jpeg_2000_and_webp_are_read_and_checked(tmp_path, name, options):
    path = save_image(tmp_path / name, IMAGE, **options)
    assert (read_image(path)[0] == IMAGE).all()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_image(path)


def test_nested_vrt_reads_local_files(tmp_path):
    source = save_image(tmp_path / "sources/a.tif", IMAGE)
    inner = write_vrt(tmp_path / "sources/inner.vrt", "a.tif")
    outer = write_vrt(tmp_path / "outer.vrt", inner, relative=0)
    assert (read_image(outer)[0] == IMAGE).all()
    assert find_dependencies(outer) == [source, inner]


@pytest.mark.parametrize("source", ["/vsimem/a.tif", "/vsizip/a.zip/a.tif", "vrt://a.tif", "missing.tif"])
def test_nested_vrt_source_must_be_a_local_file(tmp_path, source):
    write_vrt(tmp_path / "inner.vrt", source)
    with pytest.raises(InputError, match="not a local file"):
        read_image(write_vrt(tmp_path / "outer.vrt", "inner.vrt"))


def test_vrt_files_written_by_gdal_keep_their_georeference(tmp_path):
    with rasterio.open(save_image(tmp_path / "a.tif", IMAGE, **get_georeference())) as file, WarpedVRT(file) as warped:
        copy_raster(file, tmp_path / "plain.vrt", driver="VRT")
        copy_raster(warped, tmp_path / "warped.vrt", driver="VRT")
    for name in ("plain.vrt", "warped.vrt"):
        assert (read_image(tmp_path / name)[0] == IMAGE).all()
        with open_raster(tmp_path / name) as raster:
            assert raster.footprint.transform == TRANSFORM


def test_vrt_rejects_cycles_and_other_formats(tmp_path):
    with pytest.raises(InputError, match="refers to itself"):
        read_image(write_vrt(tmp_path / "a.vrt", "a.vrt"))
    save_image(tmp_path / "b.bmp", IMAGE)
    with pytest.raises(InputError, match=r"b\.bmp cannot be read"):
        read_image(write_vrt(tmp_path / "b.vrt", "b.bmp"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_matches_pillow(tmp_path, monkeypatch, suffix, orientation):
    monkeypatch.setattr(base, "STRIP_VALUES", 1)
    options = {"lossless": True, "quality": 100, "subsampling": 0} if suffix != "tif" else {}
    path = save_image(tmp_path / f"a.{suffix}", Image.fromarray(IMAGE), exif=create_exif(orientation), **options)
    upright = Image.fromarray(IMAGE)
    upright.getexif()[0x0112] = orientation
    np.testing.assert_allclose(read_image(path)[0], np.asarray(ImageOps.exif_transpose(upright), int), atol=5)


def test_georeferenced_image_ignores_exif_orientation(tmp_path):
    (tmp_path / "a.pgw").write_text(WORLD_FILE)
    assert (read_image(save_image(tmp_path / "a.png", IMAGE, exif=create_exif(6)))[0] == IMAGE).all()


def test_transparent_color_must_match_in_all_channels(tmp_path):
    image = IMAGE.copy()
    image[0, :2] = (255, 0, 255), (255, 255, 255)
    _, valid = read_image(save_image(tmp_path / "a.png", image, transparency=(255, 0, 255)))
    assert np.argwhere(~valid).tolist() == [[0, 0]]


def test_external_mask_band_is_no_data(tmp_path):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(save_image(tmp_path / "a.tif", IMAGE), "r+") as file,
    ):
        file.write_mask(ROADS)
    assert find_dependencies(tmp_path / "a.tif") == [tmp_path / "a.tif.msk"]
    assert (read_image(tmp_path / "a.tif")[1] == ROADS).all()


@pytest.mark.parametrize(("option", "sidecar"), [("RPB", "a.RPB"), ("RPCTXT", "a_RPC.TXT"), (None, "a.tif.aux.xml")])
def test_rpc_sidecars_are_read(tmp_path, option, sidecar):
    terms = np.eye(20).tolist()
    rpcs = RPC(
        600,
        500,
        36.1,
        0.001,
        terms[0],
        [-value for value in terms[2]],
        20,
        20,
        -115.2,
        0.001,
        terms[0],
        terms[1],
        24,
        24,
    )
    options = {option: "YES"} if option else {"RPB": "NO"}
    save_image(tmp_path / "a.tif", IMAGE, rpcs=rpcs, profile="BASELINE", **options)
    if option is None:
        items = "".join(f'<MDI key="{key}">{value}</MDI>' for key, value in rpcs.to_gdal().items())
        (tmp_path / sidecar).write_text(f'<PAMDataset><Metadata domain="RPC">{items}</Metadata></PAMDataset>')
    assert find_dependencies(tmp_path / "a.tif") == [tmp_path / sidecar]
    with open_raster(tmp_path / "a.tif") as raster:
        actual = raster.get_georeference()["rpcs"]
        assert (actual.lat_off, actual.line_num_coeff) == (36.1, rpcs.line_num_coeff)
        assert raster.footprint.pixel_size == pytest.approx((5.55, 3.75), rel=0.01)


def test_incomplete_rpc_sidecar_is_named(tmp_path):
    (tmp_path / "a_rpc.txt").write_text("LINE_OFF: +20.00 pixels\n")
    with open_raster(save_image(tmp_path / "a.png", IMAGE)) as raster, pytest.raises(InputError, match=r"a_rpc\.txt"):
        raster.get_georeference()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("sidecars", ["aux", "world and aux", "world and prj"])
def test_sidecars_give_the_footprint(tmp_path, suffix, sidecars):
    path, wkt = save_image(tmp_path / f"a.{suffix}", IMAGE), CRS.from_epsg(32611).to_wkt()
    if "world" in sidecars:
        path.with_suffix(".wld").write_text(WORLD_FILE)
    if "prj" in sidecars:
        path.with_suffix(".prj").write_text(wkt)
    else:
        geotransform = "<GeoTransform>500000,0.5,0,4100000,0,-0.5</GeoTransform>" * (sidecars == "aux")
        path.with_suffix(f".{suffix}.aux.xml").write_text(f"<PAMDataset><SRS>{wkt}</SRS>{geotransform}</PAMDataset>")
    with open_raster(path) as raster:
        assert (raster.footprint.crs, raster.footprint.transform) == ("EPSG:32611", TRANSFORM)


def test_changed_sidecar_invalidates_the_cache(tmp_path):
    (save_image(tmp_path / "images/a.png", IMAGE).with_suffix(".pgw")).write_text(WORLD_FILE)
    mask_world_file = save_image(tmp_path / "masks/a.png", ROADS).with_suffix(".pgw")
    shutil.copy(tmp_path / "images/a.pgw", mask_world_file)
    assert (load_scenes(DataSource(str(tmp_path)))[0][1] == ROADS).all()
    mask_world_file.write_text(WORLD_FILE.replace("500000.25", "500002.25"))
    assert (load_scenes(DataSource(str(tmp_path)))[0][1][:, 4:] == ROADS[:, :-4]).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (get_georeference(), (0.5, 0.5)),
        (get_georeference(1e-5, 10, 60, "EPSG:4326"), (1.114, 0.558)),
        (get_georeference(2, 0, 8_399_738, "EPSG:3857"), (1, 1)),  # 60 degrees north
        (get_georeference(2, 1_000_000, 200_000, "EPSG:2263"), (0.61, 0.61)),  # US survey feet
        ({"crs": "EPSG:32611", "transform": rasterio.Affine(0.3, 0.8, 5e5, 0.4, -0.6, 41e5)}, (1, 0.5)),
        (
            {
                "crs": "EPSG:32611",
                "gcps": [GroundControlPoint(y, x, 5e5 + x, 41e5 - y) for x in (0, 9) for y in (0, 9)],
            },
            (1, 1),
        ),
        (get_georeference(crs='LOCAL_CS["site",UNIT["metre",1]]'), (0.5, 0.5)),
        (get_georeference(crs=None), None),
        (get_georeference(crs="EPSG:4326"), None),  # coordinates outside the CRS
    ],
)
def test_pixel_size_is_in_ground_meters(tmp_path, options, expected):
    with open_raster(save_image(tmp_path / "a.tif", IMAGE, **options)) as raster:
        assert raster.footprint.pixel_size == (expected and pytest.approx(expected, rel=0.005))
        assert raster.ground_resolution == (expected and pytest.approx(np.prod(expected) ** 0.5, rel=0.005))
