import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from aoa.trainers.data import NO_DATA, ROAD, DataSource, dataset_from_arrays, load_scenes
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, save_image

IMAGE, ROADS = generate_scene(3, (96, 96))
ROADS |= np.abs(np.subtract(*np.mgrid[:96, :96])) < 4
ZERO_ONE = ROADS.astype(np.uint8)
WHITE = ZERO_ONE * 255
BUILDINGS = np.zeros_like(ROADS)
BUILDINGS[30:60, 66:90] = True
BUILDINGS &= ~ROADS


def create_color_mask(*layers):
    return sum(selected[..., None] * np.uint8(color) for selected, color in layers)


def create_palette_mask(indices, *colors):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for color in colors for value in color])
    return image


def load_labels(root, *masks, **options):
    for index, (suffix, mask, save_options) in enumerate(masks):
        save_image(root / f"images/{index}.png", IMAGE)
        save_image(root / f"masks/{index}.{suffix}", mask, **save_options)
    return [labels for _, labels in load_scenes(DataSource(str(root), **options))]


EXACT = {
    "0/1": ("png", ZERO_ONE, {}),
    "0/255": ("png", WHITE, {}),
    "one class number": ("png", ZERO_ONE * 7, {}),
    "1-bit": ("png", Image.fromarray(ROADS), {}),
    "1-bit tiff": ("tif", Image.fromarray(ROADS), {"compression": "group4"}),
    "16-bit": ("png", ZERO_ONE * np.uint16(65535), {}),
    "int32": ("tif", ZERO_ONE.astype(np.int32), {}),
    "float": ("tif", ZERO_ONE.astype(np.float32), {}),
    "voc palette": ("png", create_palette_mask(ZERO_ONE, (0, 0, 0), (128, 0, 0)), {}),
    "white first": ("png", create_palette_mask(1 - ZERO_ONE, (255, 255, 255), (0, 0, 0)), {}),
    "viridis palette": ("png", create_palette_mask(ZERO_ONE, (68, 1, 84), (253, 231, 37)), {}),
    "rgb": ("png", create_color_mask((ROADS, (255, 255, 255))), {}),
    "rgb 0/1": ("png", create_color_mask((ROADS, (1, 1, 1))), {}),
    "blue": ("png", create_color_mask((ROADS, (0, 0, 255))), {}),
    "rgba": ("png", create_color_mask((ROADS, (255,) * 4), (~ROADS, (0, 0, 0, 255))), {}),
    "black on transparent": ("png", create_color_mask((ROADS, (0, 0, 0, 255))), {}),
    "nodata 0": ("tif", ZERO_ONE, {"nodata": 0}),
    "nodata 255 inherited": ("tif", WHITE, {"nodata": 255}),
    "roads on nodata": ("tif", np.where(ROADS, 1, 255).astype(np.uint8), {"nodata": 255}),
    "roads on nan": ("tif", np.where(ROADS, 1, np.nan).astype(np.float32), {}),
    "16-bit rgb": ("tif", create_color_mask((ROADS, (255, 0, 0))).astype(np.uint16) * 257, {}),
    "16-bit alpha": ("tif", create_color_mask((ROADS, (0, 0, 0, 255))).astype(np.uint16) * 257, {}),
    "transparent black": ("png", WHITE, {"transparency": 0}),
    "transparent rgb": (
        "png",
        create_color_mask((ROADS, (255, 0, 0)), (~ROADS, (255, 0, 255))),
        {"transparency": (255, 0, 255)},
    ),
    "black on transparent white": (
        "png",
        create_color_mask((~ROADS, (255, 255, 255))),
        {"transparency": (255, 255, 255)},
    ),
    "transparent road color": ("png", create_color_mask((ROADS, (255, 255, 255))), {"transparency": (255, 255, 255)}),
    "transparent palette entry": (
        "png",
        create_palette_mask(ZERO_ONE, (255, 255, 255), (0, 0, 0)),
        {"transparency": 0},
    ),
    "cvat": ("png", create_color_mask((ROADS, (250, 50, 83))), {}),
    "supervisely": ("png", create_color_mask((ROADS, (3, 3, 3))), {}),
    "segments.ai": ("png", create_color_mask((ROADS, (1, 0, 0, 255)), (~ROADS, (0, 0, 0, 255))), {}),
    "labelbox": ("png", create_color_mask((ROADS, (255,) * 4), (~ROADS, (255, 255, 255, 0))), {}),
    "translucent brush": ("png", create_color_mask((ROADS, (255, 0, 0, 100))), {}),
    "matplotlib": ("png", create_color_mask((ROADS, (253, 231, 36, 255)), (~ROADS, (68, 1, 84, 255))), {}),
    "lossless webp": ("webp", WHITE, {"lossless": True}),
    "jpeg 2000": ("jp2", ZERO_ONE, {"reversible": True, "quality": 100}),
    "jpeg 100": ("jpg", WHITE, {"quality": 100}),
    "jpeg noise in png": ("png", WHITE ^ (np.random.default_rng(0).random(ZERO_ONE.shape) < 0.1), {}),
}
APPROXIMATE = {
    "jpeg 50": ("jpg", WHITE, {"quality": 50}),
    "lossy webp": ("webp", WHITE, {"quality": 60}),
    "antialiased brush": ("png", np.dstack([WHITE | 255, 0 * WHITE, 0 * WHITE, ndimage.gaussian_filter(WHITE, 1)]), {}),
    "blurred with nodata 255": ("tif", ndimage.gaussian_filter(WHITE, 1), {"nodata": 255}),
    "red jpeg": ("jpg", create_color_mask((ROADS, (255, 0, 0))), {"quality": 90}),
    "blurred": ("png", ndimage.gaussian_filter(WHITE, 1), {}),
    "box-blurred": ("png", ndimage.uniform_filter(WHITE, 3), {}),
    "blurred float": ("tif", ndimage.gaussian_filter(ZERO_ONE.astype(np.float32), 1), {}),
    "blurred palette": ("png", Image.fromarray(ndimage.gaussian_filter(WHITE, 1)).convert("RGB").quantize(), {}),
}


@pytest.mark.parametrize("name", EXACT | APPROXIMATE)
def test_encodings_give_the_same_roads(tmp_path, name):
    (labels,) = load_labels(tmp_path, (EXACT | APPROXIMATE)[name])
    assert (labels != ROADS).mean() <= (0.006 if name in APPROXIMATE else 0)


def test_encodings_can_be_mixed_in_one_directory(tmp_path):
    masks = [EXACT[name] for name in ("0/1", "0/255", "voc palette", "rgb", "float", "jpeg 100", "white first")]
    *labels, empty = load_labels(tmp_path, *masks, ("png", 0 * ZERO_ONE, {}))
    assert all((scene_labels == ROADS).all() for scene_labels in labels)
    assert not empty.any()


@pytest.mark.parametrize(
    ("suffix", "mask", "listing", "road"),
    [
        ("png", ZERO_ONE * 2 + BUILDINGS, "0, 1, 2", 2),
        ("png", ZERO_ONE + BUILDINGS * np.uint8(255), "0, 1, 255", 1),
        ("png", ZERO_ONE + 1, "1, 2", 2),
        ("png", ZERO_ONE * 128 + BUILDINGS * np.uint8(255), "0, 128, 255", 128),
        ("jpg", ZERO_ONE * 128 + BUILDINGS * np.uint8(255), "0, 128, 255", 128),
        ("tif", (ZERO_ONE * 2 + BUILDINGS).astype(np.float32), "0, 1, 2", 2),
        ("png", create_palette_mask(ZERO_ONE * 2 + BUILDINGS, (0, 0, 0), (128, 0, 0), (0, 128, 0)), "0, 1, 2", 2),
        ("png", create_color_mask((ROADS, (255, 0, 0)), (BUILDINGS, (0, 255, 0))), "16711680 (RGB 255,0,0)", 0xFF0000),
        ("png", create_color_mask((ROADS, (255, 255, 255)), (BUILDINGS, (0, 0, 255))), "(RGB 0,0,255)", 255),
    ],
)
def test_multiclass_mask_requires_road_values(tmp_path, suffix, mask, listing, road):
    file = suffix, mask, {"quality": 95} if suffix == "jpg" else {}
    with pytest.raises(InputError, match="--road-values") as error:
        load_labels(tmp_path, file)
    assert listing in str(error.value)
    assert (load_labels(tmp_path, file, road_values=(road,))[0] == ROADS).all()


def test_classes_in_separate_files_are_ambiguous(tmp_path):
    with pytest.raises(InputError, match="0, 1, 2"):
        load_labels(tmp_path, ("png", ZERO_ONE, {}), ("png", ZERO_ONE * 2, {}))


def test_absent_road_value_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Their values are 0, 255"):
        load_labels(tmp_path, ("png", WHITE, {}), road_values=(1,))


def test_explicit_road_value_thresholds_soft_edges(tmp_path):
    (labels,) = load_labels(tmp_path, APPROXIMATE["blurred"], road_values=(255,))
    assert (labels != ROADS).mean() < 0.006


def test_declared_nodata_is_unlabeled(tmp_path):
    (labels,) = load_labels(tmp_path, ("tif", ZERO_ONE + BUILDINGS * np.uint8(255), {"nodata": 255}))
    assert (labels == ROAD * ROADS + NO_DATA * BUILDINGS).all()


UNLABELED = BUILDINGS * np.uint8(255)
EXPECTED_WITH_ROADS, EXPECTED_WITHOUT_ROADS = ROAD * ROADS + NO_DATA * BUILDINGS, NO_DATA * BUILDINGS


@pytest.mark.parametrize("options", [{"nodata": 255}, {}])
def test_nodata_255_is_unlabeled_in_a_tile_without_roads(tmp_path, options):
    labels = load_labels(tmp_path, ("tif", ZERO_ONE + UNLABELED, {"nodata": 255}), ("tif", UNLABELED, options))
    assert np.array_equal(labels, [EXPECTED_WITH_ROADS, EXPECTED_WITHOUT_ROADS])


def test_nodata_is_unlabeled_in_a_tile_without_background(tmp_path):
    masks = [ZERO_ONE, np.where(ROADS, 1, 255), np.full(ROADS.shape, 255)]
    labels = load_labels(tmp_path, *(("tif", mask.astype(np.uint8), {"nodata": 255}) for mask in masks))
    assert np.array_equal(labels, [ROADS, np.where(ROADS, ROAD, NO_DATA), np.full(ROADS.shape, NO_DATA)])


def test_nodata_is_background_in_an_empty_tile_if_only_roads_are_drawn(tmp_path):
    labels = load_labels(tmp_path, EXACT["roads on nan"], ("tif", np.full(ROADS.shape, np.nan, np.float32), {}))
    assert np.array_equal(labels, [ROADS, 0 * ROADS])


def test_nodata_zero_is_unlabeled_in_a_land_cover_map(tmp_path):
    (labels,) = load_labels(tmp_path, ("tif", (ZERO_ONE + 1) * ~BUILDINGS, {"nodata": 0}), road_values=(2,))
    assert (labels == EXPECTED_WITH_ROADS).all()


def test_undeclared_255_in_compact_areas_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"masks/1\.png.*0, 1, 255.*--ignore-values"):
        load_labels(tmp_path, ("png", ZERO_ONE, {}), ("png", UNLABELED, {}))


def test_many_class_numbers_beside_255_are_ambiguous(tmp_path):
    mask = (np.arange(ROADS.size) % 20).astype(np.uint8).reshape(ROADS.shape) | UNLABELED
    with pytest.raises(InputError, match="several classes"):
        load_labels(tmp_path, ("png", mask, {}))


@pytest.mark.parametrize(
    ("suffix", "encode_mask", "ignore_value"),
    [
        ("png", lambda road: road + UNLABELED, 255),
        ("tif", lambda road: road - BUILDINGS.astype(np.int16) * 100, -100),
        ("png", lambda road: create_palette_mask(road + UNLABELED, (0, 0, 0), (128, 0, 0), *[(9, 9, 9)] * 254), 255),
        ("png", lambda road: create_color_mask((road > 0, (255, 0, 0)), (BUILDINGS, (155,) * 3)), 0x9B9B9B),
        ("png", lambda road: road * 255 + BUILDINGS * np.uint8(128), 128),
    ],
)
def test_ignore_values_are_unlabeled(tmp_path, suffix, encode_mask, ignore_value):
    masks = [(suffix, encode_mask(road), {}) for road in (ZERO_ONE, 0 * ZERO_ONE)]
    labels = load_labels(tmp_path, *masks, ignore_values=(ignore_value,))
    assert np.array_equal(labels, [EXPECTED_WITH_ROADS, EXPECTED_WITHOUT_ROADS])


def test_ignore_values_tolerate_jpeg_noise(tmp_path):
    (labels,) = load_labels(tmp_path, ("jpg", WHITE + BUILDINGS * np.uint8(128), {"quality": 95}), ignore_values=(128,))
    assert (labels == EXPECTED_WITH_ROADS).all()


def test_value_cannot_be_both_road_and_ignored():
    with pytest.raises(InputError, match="255 is in both"):
        DataSource(road_values=(1, 255), ignore_values=(255,))


def test_transparency_beside_an_opaque_background_is_unlabeled(tmp_path):
    masks = [np.dstack([road] * 3 + [~UNLABELED]) for road in (WHITE, 0 * WHITE)]
    labels = load_labels(tmp_path, *(("png", mask, {}) for mask in masks))
    assert np.array_equal(labels, [EXPECTED_WITH_ROADS, EXPECTED_WITHOUT_ROADS])


def test_black_is_road_in_every_transparent_layer(tmp_path):
    roads = [ROADS, ~BUILDINGS & (np.arange(96) < 60), 0 * ROADS]
    masks = [("png", create_color_mask((road > 0, (0, 0, 0, 255))), {}) for road in roads]
    assert np.array_equal(load_labels(tmp_path, *masks), roads)


def test_masked_array_elements_are_unlabeled():
    images = [generate_scene(seed, ROADS.shape)[0] for seed in range(6)]
    dataset = dataset_from_arrays(images, [np.ma.masked_array(ZERO_ONE, BUILDINGS)] * 6)
    assert (dataset.train[0][1] == EXPECTED_WITH_ROADS).all()


def test_road_color_matches_rgb_and_palette_masks(tmp_path):
    background, road = (132, 41, 246), (110, 193, 228)
    masks = create_color_mask((~ROADS, background), (ROADS, road)), create_palette_mask(ZERO_ONE, background, road)
    labels = load_labels(tmp_path, *(("png", mask, {}) for mask in masks), road_values=(0x6EC1E4,))
    assert np.array_equal(labels, [ROADS, ROADS])


def test_palettes_in_different_orders_are_read_by_color(tmp_path):
    background, road = (80, 102, 127), (249, 136, 108)
    masks = create_palette_mask(ZERO_ONE, background, road), create_palette_mask(1 - ZERO_ONE, road, background)
    files = [("png", mask, {}) for mask in masks]
    with pytest.raises(InputError, match="RGB 249,136,108"):
        load_labels(tmp_path, *files)
    assert np.array_equal(load_labels(tmp_path, *files, road_values=(0xF9886C,)), [ROADS, ROADS])


def test_soft_edge_of_a_neighboring_tile_is_not_road(tmp_path):
    blurred = ndimage.gaussian_filter(ZERO_ONE.astype(np.float32), 1)
    edge = np.zeros_like(blurred)
    edge[0] = np.linspace(0, 0.3, 96)
    assert not load_labels(tmp_path, ("tif", blurred, {}), ("tif", edge, {}))[1].any()


@pytest.mark.parametrize(("road_values", "mask"), [(None, WHITE), ((0,), ~WHITE)])
def test_one_inverted_mask_is_named(tmp_path, road_values, mask):
    with pytest.raises(InputError, match=r"1 mask\(s\) appear inverted.*masks/5\.png"):
        load_labels(tmp_path, *[("png", mask, {})] * 5, ("png", ~mask, {}), road_values=road_values)


def test_large_mask_without_background_is_inverted():
    images, roads = zip(*(generate_scene(seed, (200, 200)) for seed in range(4)), strict=True)
    with pytest.raises(InputError, match=r"appear inverted.*masks\[3\]"):
        dataset_from_arrays(images, [*roads[:3], np.ones((200, 200), bool)])


def test_paved_tiles_are_not_inverted(tmp_path):
    labels = load_labels(tmp_path, *[("png", WHITE, {})] * 5, ("png", ~UNLABELED, {}), ("png", WHITE | 255, {}))
    assert (labels[5] == ~BUILDINGS).all()
    assert labels[6].all()
