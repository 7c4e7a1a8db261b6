import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.enums import ColorInterp
from rasterio.warp import reproject, transform_bounds

from aoa.trainers.data import NO_DATA, ROAD, DataSource, draw_contact_sheet, load_dataset, load_scenes
from aoa.trainers.data.masks import warping
from aoa.trainers.data.rasters import base, resample_strips
from aoa.trainers.data.rasters.bands import match_band_meanings, parse_band_meanings
from aoa.trainers.data.visualization import CROP_SIDE, downsample_roads, select_crop
from aoa.trainers.errors import InputError
from tests.support.sample_files import create_exif, generate_scene, get_georeference, save_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

IMAGE, ROADS = generate_scene(1, (60, 80))
MASK = ROADS * np.uint8(255)
GRID = get_georeference()
LEFT, TOP = 500_000, 4_100_000
RGB = ("red", "green", "blue")


def load_pair(root, mask, **mask_options):
    save_image(root / "images/a.tif", IMAGE, **GRID)
    save_image(root / "masks/a.tif", mask, **mask_options)
    return load_scenes(DataSource(str(root)))[0]


def upsample_array(array, factor):
    return array.repeat(factor, axis=0).repeat(factor, axis=1)


@pytest.mark.parametrize(
    ("mask", "transform"),
    [
        (np.pad(MASK, 10, constant_values=255), Affine(0.5, 0, LEFT - 5, 0, -0.5, TOP + 5)),
        (upsample_array(MASK, 4), Affine(0.125, 0, LEFT, 0, -0.125, TOP)),
        (MASK[::-1], Affine(0.5, 0, LEFT, 0, 0.5, TOP - 30)),
        (MASK.T, Affine(0, 0.5, LEFT, -0.5, 0, TOP)),
        (MASK, Affine(0.5, 0, LEFT + 0.1, 0, -0.5, TOP)),
    ],
    ids=["larger", "finer", "south-up", "transposed", "subpixel offset"],
)
@pytest.mark.parametrize("crs", ["EPSG:32611", None])
def test_mask_is_warped_onto_the_image_grid(tmp_path, monkeypatch, mask, transform, crs):
    monkeypatch.setattr(warping, "MAX_WINDOW_PIXELS", 5000)
    monkeypatch.setattr(base, "STRIP_VALUES", 6000)
    assert (load_pair(tmp_path, mask, crs=crs, transform=transform)[1] == ROADS).all()


def test_uncovered_pixels_are_no_data_and_keep_their_imagery(tmp_path):
    image, labels = load_pair(tmp_path, np.roll(MASK, (-8, -8), (0, 1)), **get_georeference(0.5, LEFT + 4, TOP - 4))
    assert (labels[8:, 8:] == ROADS[8:, 8:]).all()
    assert np.count_nonzero(labels != NO_DATA) == ROADS[8:, 8:].size
    assert (image == IMAGE).all()


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32612"])
def test_mask_in_another_crs_is_reprojected(tmp_path, crs):
    left, bottom, right, top = transform_bounds(GRID["crs"], crs, LEFT, TOP - 30, LEFT + 40, TOP)
    transform = Affine((right - left) / 300, 0, left, 0, (bottom - top) / 300, top)
    mask = np.zeros((300, 300), np.uint8)
    reproject(MASK, mask, GRID["transform"], src_crs=GRID["crs"], dst_transform=transform, dst_crs=crs)
    assert (load_pair(tmp_path, mask, crs=crs, transform=transform)[1] == ROADS).all()


@pytest.mark.parametrize("grid", [get_georeference(x=LEFT + 40), get_georeference(crs="EPSG:32633")])
def test_mask_without_overlap_is_rejected(tmp_path, grid):
    with pytest.raises(InputError, match=r"masks/a\.tif .* does not overlap its image .*images/a\.tif"):
        load_pair(tmp_path, MASK, **grid)


def test_placeholder_transform_is_not_a_location(tmp_path):
    assert (load_pair(tmp_path, MASK, transform=Affine(1, 0, 0, 0, -1, 60))[1] == ROADS).all()


@pytest.mark.parametrize(
    ("rotate_mask", "mask_orientation"),
    [(False, 1), (True, 6), (True, 1), (False, 6)],
    ids=["drawn as displayed", "copied tag", "drawn as stored", "stale tag"],
)
def test_mask_follows_the_exif_orientation_of_its_image(tmp_path, rotate_mask, mask_orientation):
    # The square scene does not show the convention by its size, so it must follow the other.
    shapes = [(60, 80)] if (rotate_mask, mask_orientation) == (False, 6) else [(60, 80), (60, 60)]
    for index, shape in enumerate(shapes):
        image, road = generate_scene(index, shape)
        save_image(tmp_path / f"images/{index}.png", np.rot90(image), exif=create_exif(6))
        save_image(tmp_path / f"masks/{index}.png", np.rot90(road, rotate_mask), exif=create_exif(mask_orientation))
    for image, labels in load_scenes(DataSource(str(tmp_path))):
        assert ((labels == ROAD) == (image.min(axis=2) >= 120)).all()


def write_four_band_scenes(root, last_bands):
    for index, last_band in enumerate(last_bands):
        path = save_image(root / f"images/{index}.tif", np.dstack([IMAGE, last_band]))
        with rasterio.open(path, "r+") as file:
            file.colorinterp = [ColorInterp[name] for name in (*RGB, "alpha")]
        save_image(root / f"masks/{index}.png", MASK)
    return load_scenes(DataSource(str(root)))


@pytest.mark.parametrize("constant", [0, 255])
def test_near_infrared_is_imagery_even_in_a_constant_tile(tmp_path, constant):
    scenes = write_four_band_scenes(tmp_path, [np.full_like(MASK, constant), IMAGE[..., 0], IMAGE[..., 1]])
    assert scenes.pixels.shape[1] == 4
    assert (scenes.labels != NO_DATA).all()


@pytest.mark.parametrize("opaque", [np.uint8(255), np.uint16(255), np.uint16(2047), np.uint16(65535)])
def test_alpha_is_transparency_even_in_a_feathered_tile(tmp_path, opaque):
    alpha = np.full(MASK.shape, opaque)
    alpha[:5] = 0
    scenes = write_four_band_scenes(tmp_path, [alpha, alpha, IMAGE[..., 0].astype(alpha.dtype)])
    assert scenes.pixels.shape[1] == 3
    assert ((scenes[0][1] == NO_DATA) == (alpha == 0)).all()


def test_mixed_resolutions_and_band_orders_are_conformed(tmp_path):
    for index in range(6):
        image, road = generate_scene(index, (60, 80))
        factor, order = (3 if index == 0 else 1), (slice(None, None, -1) if index == 1 else slice(None))
        grid = get_georeference(0.6 / factor, LEFT + 1000 * index)
        path = save_image(tmp_path / f"images/{index}.tif", upsample_array(image, factor)[..., order], **grid)
        with rasterio.open(path, "r+") as file:
            file.descriptions = ("Red", "Green", "Blue")[order]
        save_image(tmp_path / f"masks/{index}.png", upsample_array(road, factor))
    dataset = load_dataset(DataSource(str(tmp_path)))
    assert (dataset.ground_resolution, dataset.band_meanings) == (0.6, RGB)
    for index, (image, labels) in enumerate(load_scenes(DataSource(str(tmp_path)))):
        expected_image, expected_road = generate_scene(index, (60, 80))
        assert (labels == expected_road).all()
        assert np.abs(image - expected_image.astype(int)).mean() <= (12 if index == 0 else 0)

    source = DataSource(str(tmp_path), bands=(1, 2, 3), ground_resolution=0.3, band_meanings=RGB[::-1])
    image, labels = load_scenes(source)[2]
    expected_image, expected_road = (upsample_array(array, 2) for array in generate_scene(2, (60, 80)))
    assert (labels == expected_road).all()
    assert np.corrcoef(image[~expected_road, 0], expected_image[~expected_road, 2])[0, 1] > 0.7
    with pytest.raises(InputError, match="more than 12 times"):
        load_scenes(DataSource(str(tmp_path), ground_resolution=0.01))


@pytest.mark.parametrize(("latitude", "expected_shape"), [(36, (60, 80)), (70, (103, 47))])
def test_only_elongated_pixels_are_made_square(tmp_path, latitude, expected_shape):
    save_image(tmp_path / "images/a.tif", IMAGE, **get_georeference(1e-5, 10, latitude, "EPSG:4326"))
    save_image(tmp_path / "masks/a.png", MASK)
    assert load_scenes(DataSource(str(tmp_path)))[0][1].shape == expected_shape


@pytest.mark.parametrize("seed", range(20))
def test_resampling_is_independent_of_strips_and_excludes_no_data(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    shape, target_shape = map(tuple, rng.integers(1, 90, (2, 2)).tolist())
    valid = np.ones(shape, bool)
    valid[: shape[0] // 3] = False
    planes = np.stack([rng.random(shape, np.float32), np.full(shape, 7, np.float32)]) * valid

    def resample_planes(strip_height):
        strips = [slice(top, min(top + strip_height, shape[0])) for top in range(0, shape[0], strip_height)]
        results = list(resample_strips(((rows, planes[:, rows], valid[rows]) for rows in strips), shape, target_shape))
        return [np.concatenate([result[index] for result in results], axis=-2) for index in (1, 2)]

    expected, expected_valid = resample_planes(shape[0])
    monkeypatch.setattr(base, "STRIP_VALUES", 1)
    actual, actual_valid = resample_planes(int(rng.integers(1, 20)))
    assert actual_valid.shape == target_shape
    both_valid = actual_valid & expected_valid
    assert both_valid.mean() >= 0.5
    np.testing.assert_allclose(actual[:, both_valid], expected[:, both_valid], atol=1e-3)
    np.testing.assert_allclose(actual[1], 7 * actual_valid, atol=1e-4)


@pytest.mark.parametrize(
    ("descriptions", "color_tags", "expected"),
    [
        ([None] * 4, [*RGB, "alpha"], (*RGB, "")),
        (["Near-Infrared", "Red edge", "band 3: RED"], RGB, ("nir", "red edge", "red")),
        (["B", "G", "R"], RGB, RGB[::-1]),
        (["B04", "B08"], ["gray", "undefined"], ("b 04", "b 08")),
        (["NIR1", "NIR2", "mosaic", "mosaic"], ["undefined"] * 4, ("nir 1", "nir 2", "", "")),
    ],
)
def test_band_meanings_are_parsed(descriptions, color_tags, expected):
    assert parse_band_meanings(descriptions, color_tags) == expected


def test_bands_are_matched_by_meaning():
    assert match_band_meanings("a", ("nir", *RGB), (1, 2, 3, 4), (*RGB, "")) == (2, 3, 4, 1)
    assert match_band_meanings("a", (*RGB, ""), (1, 2, 3, 4), (*RGB[::-1], "nir")) == (3, 2, 1, 4)
    assert match_band_meanings("a", ("", "", ""), (3, 2, 1), RGB) == (3, 2, 1)
    with pytest.raises(
        InputError, match="declares the bands nir, red, green, but the expected bands are red, green, blue"
    ):
        match_band_meanings("a", ("nir", "red", "green"), (1, 2, 3), RGB)


def test_contact_sheet_shows_road_at_full_resolution(tmp_path):
    road = np.zeros((1200, 1200), bool)
    road[900:906, 300:360] = True
    window = select_crop(downsample_roads(road, 3), 3, road.shape)
    assert road[window].shape == (CROP_SIDE, CROP_SIDE)
    assert road[window].sum() == road.sum()

    # The thumbnail samples every third column, which is dark. Only the crop can show the bright columns.
    for index, split in enumerate(("train", "val")):
        image = np.full((1200, 1200, 3), 30 + index, np.uint8)
        image[:, 1::3] = 220, 30, 220
        save_image(tmp_path / f"data/{split}/images/{index}.png", image)
        save_image(tmp_path / f"data/{split}/masks/{index}.png", road)
    draw_contact_sheet(load_dataset(DataSource(str(tmp_path / "data"))), tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"), int)
    assert np.count_nonzero(sheet[..., [0, 2]].min(axis=2) - sheet[..., 1] > 60) > 2 * CROP_SIDE**2
