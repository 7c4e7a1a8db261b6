import struct
import zlib

import numpy as np
import pytest
import rasterio
from PIL import Image

from aoa.trainers.data.rasters import NamedArray, base, open_raster
from aoa.trainers.data.rasters.imagery import count_image_bands, read_strips
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, save_image

IMAGE, _ = generate_scene(0, (150, 203))
HOLE = np.zeros(IMAGE.shape[:2], bool)
HOLE[10:14, 20:30] = True


def read_image(source, bands=None):
    with open_raster(NamedArray("image", source) if isinstance(source, np.ndarray) else source) as raster:
        _, planes, valid = zip(
            *read_strips(raster, bands or tuple(range(1, count_image_bands(raster) + 1))), strict=True
        )
    return np.moveaxis(np.concatenate(planes, axis=1), 0, -1), np.concatenate(valid)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("count", [1, 2, 4, 8])
def test_all_bands_and_bit_depths_are_preserved(tmp_path, dtype, count):
    image = np.random.default_rng(0).uniform(1, 250 if dtype == "uint8" else 30_000, (20, 30, count)).astype(dtype)
    pixels, valid = read_image(save_image(tmp_path / "a #1?%20!.tif", image))
    np.testing.assert_allclose(pixels, image, rtol=1e-7)
    assert valid.all()


def test_selected_bands_are_read_in_the_given_order(tmp_path):
    assert (read_image(save_image(tmp_path / "a.png", IMAGE), (3, 1))[0] == IMAGE[..., [2, 0]]).all()


def test_palette_image_is_read_as_rgb(tmp_path):
    palette_image = Image.fromarray(IMAGE).quantize(16)
    assert (
        read_image(save_image(tmp_path / "a.png", palette_image))[0] == np.asarray(palette_image.convert("RGB"))
    ).all()


@pytest.mark.parametrize(
    "declaration", ["alpha png", "alpha tif", "nodata", "nan", "-9999", "mask band", "aux", "masked"]
)
def test_declared_no_data_is_invalid(tmp_path, declaration):
    hole_planes, path = HOLE[..., None], tmp_path / "a.tif"
    if declaration.startswith("alpha"):
        path = save_image(path.with_suffix(f".{declaration[-3:]}"), np.dstack([IMAGE, ~HOLE * np.uint8(255)]))
    elif declaration == "nodata":
        save_image(path, np.where(hole_planes, 7, IMAGE), nodata=7)
    elif declaration == "aux":
        save_image(path, np.where(hole_planes, 7, IMAGE))
        band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
        path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    elif declaration == "mask band":
        with rasterio.open(save_image(path, IMAGE, transform=rasterio.Affine.scale(2)), "r+") as file:
            file.write_mask(~HOLE)
    elif declaration == "masked":
        path = np.ma.masked_array(IMAGE, hole_planes.repeat(3, axis=2))
    else:
        save_image(path, np.where(hole_planes, float(declaration), IMAGE))
    pixels, valid = read_image(path)
    assert (valid == ~HOLE).all()
    assert (pixels == IMAGE * ~hole_planes).all()


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("strip_values", [1, 1 << 23])
def test_large_blank_areas_are_no_data_and_roofs_are_not(monkeypatch, fill, strip_values):
    monkeypatch.setattr(base, "STRIP_VALUES", strip_values)
    rows, columns = np.mgrid[:150, :203]
    blank = rows > 150 - 0.3 * columns  # a wedge that tapers to zero width
    image = IMAGE.copy()
    image[blank] = image[:24, :24] = image[30:62, 80:112] = image[:, 50:56] = fill  # also two roofs and a road
    _, valid = read_image(image)
    assert not valid[blank & (columns > 16)].any()
    assert valid[~blank & ((rows < 110) | (columns > 56) | (columns < 50))].all()


def test_implausible_dimensions_are_rejected(tmp_path):
    for side in (50_000, 900_000):
        content = bytearray(save_image(tmp_path / "a.png", IMAGE).read_bytes())
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(InputError, match=f"declares {side:,} x {side:,}"):
            read_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", IMAGE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"a.{suffix} cannot be read"):
        read_image(path)


def test_vrt_content_under_another_suffix_is_not_followed(tmp_path):
    source_path = save_image(tmp_path / "other.tif", ~HOLE * np.uint8(255))
    vrt_text = f"""<VRTDataset rasterXSize="203" rasterYSize="150">
        <Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand dataType="Byte" band="1">
        <SimpleSource><SourceFilename>{source_path}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"""
    (tmp_path / "a.tif").write_text(vrt_text)
    with pytest.raises(InputError, match="cannot be read"):
        read_image(tmp_path / "a.tif")
    (tmp_path / "b.tif.msk").write_text(vrt_text)
    (tmp_path / "b.tfw").write_text("1\n0\n0\n-1\n5\n5\n")
    assert read_image(save_image(tmp_path / "b.tif", IMAGE))[1].all()


@pytest.mark.parametrize("has_valid_checksum", [False, True])
def test_png_with_corrupt_pixel_data_is_rejected(tmp_path, has_valid_checksum):
    path = save_image(tmp_path / "a.png", IMAGE[:64, :64])
    content = bytearray(path.read_bytes())
    content[5000] ^= 0xFF
    if has_valid_checksum:  # of the only IDAT chunk
        content[-16:-12] = struct.pack(">I", zlib.crc32(content[content.index(b"IDAT") : -16]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="cannot be read"):
        read_image(path)
