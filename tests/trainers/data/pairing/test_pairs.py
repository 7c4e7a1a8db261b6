import json
import unicodedata

import pytest

from aoa.trainers.data.pairing import find_pairs
from aoa.trainers.errors import InputError


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def get_pairs(root, images=None, masks=None):
    pairing = find_pairs(root, images, masks)
    assert pairing.errors == []
    return {(pair.image, pair.mask, pair.split) for pair in pairing.pairs}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{s}/sat/{n}_15.tiff", "{s}/map/{n}_15.tif"),
        ("tiff/{s}/{n}_15.tiff", "tiff/{s}_labels/{n}_15.tif"),
        ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
        ("{s}/images/am{n}_sat.jpg", "{s}/gt/am{n}_mask.png"),
        ("images/{s}/{n}.png", "annotations/{s}/{n}.png"),
        ("{s}_images/satImage_{n}.png", "{s}_groundtruth/satImage_{n}.png"),
        ("{s}Images/Zürich Süd {n}.JPG", "{s}Masks/Zürich Süd {n}.PNG"),
        ("{s}/Images/img{n}.png", "{s}/Ground Truth/label{n}.png"),
        ("{s}/images/tile_{n}.png", "{s}/labels/tile_{n}_v2.png"),
        ("{s}/images/ortho-{n}.png", "{s}/masks/osm{n}b.png"),
        ("{s}/images/map_{n}.png", "{s}/masks/map_{n}.png"),
        ("{s}/images/{n}.png", "{s}/images/{n}_mask.png"),
        ("{s}/images/{n}.png", "{s}/roads/{n}.png"),
        ("{s}/JPEGImages/{n}.jpg", "{s}/SegmentationClass/{n}.png"),
        ("{s}/city{n}/images/a.png", "{s}/city{n}/masks/a.png"),
        ("{s}/images/道路{n}.png", "{s}/masks/道路{n}.png"),
        ("images/{s}/{s}_{n}.png", "masks/{s}/{n}.png"),
    ],
)
def test_layout_is_paired_with_its_splits(tmp_path, image, mask):
    root = tmp_path / "test_masks"  # words above the data directory have no effect
    expected = set()
    for split_word, split in (("train", "train"), ("valid", "val"), ("test", "test")):
        for number in (1, 11, 12, 2):
            names = [pattern.format(s=split_word, n=number) for pattern in (image, mask)]
            create_files(root, *names)
            expected.add((root / names[0], root / names[1], split))
    assert get_pairs(root) == expected


@pytest.mark.parametrize(
    "stems",
    [
        ["a_b", "ab", "a-b"],
        ["x_-1", "x_1"],
        ["road", "roads", "map"],
        ["1", "01"],
        ["a gt", "a", "a sat"],
        ["กา", "ก่า"],
    ],
)
def test_similar_stems_are_not_confused(tmp_path, stems):
    create_files(tmp_path, *(f"{directory}/{stem}.png" for directory in ("images", "masks") for stem in stems))
    assert get_pairs(tmp_path) == {(tmp_path / f"images/{s}.png", tmp_path / f"masks/{s}.png", None) for s in stems}


def test_sidecars_hidden_files_and_link_cycles_are_ignored(tmp_path):
    decomposed = unicodedata.normalize("NFD", "masks/é.png")
    create_files(tmp_path, "images/é.tif", decomposed, "images/._é.tif", "images/é.tif.aux.xml", "images/é.tfw")
    create_files(tmp_path, "__MACOSX/masks/b.png", ".cache/masks/c.png", "overview.png", "runs/a/convergence.png")
    (tmp_path / "images/loop").symlink_to(tmp_path)
    assert get_pairs(tmp_path) == {(tmp_path / "images/é.tif", tmp_path / decomposed, None)}


def test_splits_without_masks_are_skipped(tmp_path):
    create_files(tmp_path, "train/1_sat.jpg", "train/1_mask.png", "valid/1_sat.jpg", "test/3_sat.jpg")
    assert len(get_pairs(tmp_path)) == 1
    skipped_paths = [file.path for file in find_pairs(tmp_path, None, None).skipped]
    assert skipped_paths == [tmp_path / "test/3_sat.jpg", tmp_path / "valid/1_sat.jpg"]


def test_unmatched_files_are_errors_and_never_pair_with_each_other(tmp_path):
    create_files(tmp_path, "images/a.png", "masks/a.png", "images/boston_1.png", "masks/austin_1.png", "images/a.jpg")
    pairing = find_pairs(tmp_path, None, None)
    assert len(pairing.pairs) == 1
    text = "\n".join(pairing.errors)
    assert "boston_1.png is an image without" in text
    assert "austin_1.png is a mask without" in text
    assert "same name" in text


def test_selection_may_be_a_directory_file_or_pattern(tmp_path):
    create_files(
        tmp_path, "A/1.png", "A/2.png", "A/B/1.png", "A/B/2.png", "C/1_x.png", "C/1_y.png", "C/2_x.png", "C/2_y.png"
    )
    assert get_pairs(tmp_path, "A", "A/B") == {(tmp_path / f"A/{n}.png", tmp_path / f"A/B/{n}.png", None) for n in "12"}
    assert get_pairs(None, str(tmp_path / "C/*_x.png"), str(tmp_path / "C/*_y.png")) == {
        (tmp_path / f"C/{n}_x.png", tmp_path / f"C/{n}_y.png", None) for n in "12"
    }
    assert get_pairs(tmp_path, "A/1.png", "C/2_y.png") == {(tmp_path / "A/1.png", tmp_path / "C/2_y.png", None)}
    with pytest.raises(InputError, match="--masks D does not exist"):
        find_pairs(tmp_path, "A", "D")
    with pytest.raises(InputError, match="no masks"):
        find_pairs(tmp_path, None, None)


SPACENET = "{c}_Roads_Train/{{0}}/{{0}}_{c}_img{n}.tif"
SPACENET_S3 = "{c}/{{0}}/SN3_roads_train_{c}_{{0}}_img{n}.tif"
SPACENET_MASK = "{c}_Roads_Train/masks_2m/{c}_img{n}.png"
# The image, the mask, and the files to skip.
EXPORTS = {
    "cvat": ["JPEGImages/t{i}.jpg", "SegmentationClass/t{i}.png", "SegmentationObject/t{i}.png", "labelmap.txt"],
    "cvat_camvid": ["default/t{i}.png", "defaultannot/t{i}.png", "default.txt"],
    "cvat_cityscapes": [
        "imgsFine/leftImg8bit/default/t{i}_leftImg8bit.png",
        *(f"gtFine/default/t{{i}}_gtFine_{kind}.png" for kind in ("labelIds", "color", "instanceIds")),
    ],
    "labelme_voc": [
        "JPEGImages/{i}.jpg",
        *("SegmentationClassPNG/{i}.png", "SegmentationClass/{i}.npy", "SegmentationClassVisualization/{i}.jpg"),
        *("SegmentationObjectPNG/{i}.png", "SegmentationObjectVisualization/{i}.jpg"),
    ],
    "labelme_json": ["t{i}_json/img.png", "t{i}_json/label.png", "t{i}_json/label_viz.png"],
    "roboflow": ["train/t{i}_jpg.rf.9a{i}f.jpg", "train/t{i}_jpg.rf.9a{i}f_mask.png", "train/_classes.csv"],
    "label_studio": ["images/{i}.jpg", "masks/task-{i}-annotation-9{i}-by-1-tag-Road-0.png"],
    "supervisely": [
        *("ds0/img/t{i}.jpg", "ds0/masks_machine/t{i}.png", "ds0/masks_human/t{i}.png"),
        *("ds0/masks_instances/t{i}/road_1.png", "ds0/ann/t{i}.jpg.json"),
    ],
    "double_suffix": ["{c}/img/t{i}.jpg", "{c}/masks/t{i}.jpg.png"],
    "spacenet": [
        SPACENET.replace("{{0}}", "RGB-PanSharpen"),
        SPACENET_MASK,
        *(SPACENET.replace("{{0}}", product) for product in ("MUL", "MUL-PanSharpen", "PAN")),
    ],
    "spacenet_s3": [
        SPACENET_S3.replace("{{0}}", "PS-RGB"),
        "{c}/masks/SN3_roads_train_{c}_img{n}.png",
        *(SPACENET_S3.replace("{{0}}", product) for product in ("PS-MS", "MS", "PAN")),
    ],
    "spacenet_one_mask_directory": [SPACENET_S3.replace("{{0}}", "PS-RGB"), "masks/SN3_roads_train_{c}_img{n}.png"],
    "scene_directories": ["scene{i}/image.tif", "scene{i}/mask.tif"],
    "scene_directories_own_names": ["{c} {n}/ortho_202{i}.tif", "{c} {n}/label.png"],
    "scene_directories_roads": ["site{i}/rgb.tif", "site{i}/roads.tif"],
    "scene_directories_extras": ["s{i}/image.tif", "s{i}/mask.tif", "s{i}/dsm.tif", "s{i}/preview.jpg"],
    "role_words_in_stems": ["images/GT_zone{i}_map.tif", "masks/GT_zone{i}_map.tif"],
    "jpeg_2000_and_webp": ["images/{i}.jp2", "masks/{i}.webp", "images/{i}.ecw"],
}


def create_export(root, patterns):
    """Create six scenes in two cities, and return the paths of each pattern."""
    values = [{"i": i, "n": 1 + i // 2 * 5, "c": ("AOI_2_Vegas", "AOI_3_Paris")[i % 2]} for i in range(6)]
    names = [[pattern.format(**scene) for scene in values] for pattern in patterns]
    create_files(root, *(name for group in names for name in group))
    return [[root / name for name in group] for group in names]


@pytest.mark.parametrize("name", EXPORTS)
def test_export_is_paired_and_every_other_file_is_named(tmp_path, name):
    images, masks, *others = create_export(tmp_path, EXPORTS[name])
    pairing = find_pairs(tmp_path, None, None)
    assert pairing.errors == []
    assert {pair.image: pair.mask for pair in pairing.pairs} == dict(zip(images, masks, strict=True))
    assert {file.path for file in pairing.skipped} == {path for group in others for path in group}


@pytest.mark.parametrize(
    ("name", "images", "masks"),
    [
        ("cvat", "JPEGImages", "SegmentationClass"),
        ("cvat", None, "SegmentationClass"),
        ("labelme_json", "*/img.png", "*/label.png"),
        ("supervisely", "ds0/img", "ds0/masks_machine"),
        ("spacenet", "*/RGB-PanSharpen/*.tif", "*/masks_2m/*.png"),
        ("spacenet", "*/RGB-PanSharpen", "*/masks_2m"),
        ("spacenet", "RGB-PanSharpen", "masks_2m"),
        ("spacenet_one_mask_directory", "*/PS-RGB/*.tif", "masks"),
        ("scene_directories_own_names", "*/ortho*", "*/label.png"),
        ("scene_directories_roads", "rgb.tif", "roads.tif"),
        ("scene_directories_extras", "**/image.tif", "**/mask.tif"),
    ],
)
def test_export_is_paired_with_selections(tmp_path, name, images, masks):
    image_paths, mask_paths, *_ = create_export(tmp_path, EXPORTS[name])
    assert {pair[:2] for pair in get_pairs(tmp_path, images, masks)} == set(zip(image_paths, mask_paths, strict=True))


def test_label_studio_tasks_name_their_images(tmp_path):
    masks = [f"export/task-{task}-annotation-{task + 3}-by-1-tag-Road-0.png" for task in (7, 8)]
    create_files(tmp_path, "images/north.jpg", "images/south.jpg", *masks)
    assert "JSON export" in find_pairs(tmp_path, None, None).errors[0]
    tasks = [{"id": 7, "data": {"image": "/data/upload/1/south.jpg"}}, {"id": 8, "image": "/data/upload/1/north.jpg"}]
    (tmp_path / "project.json").write_text(json.dumps(tasks))
    assert {(image.stem, mask.name[:6]) for image, mask, _ in get_pairs(tmp_path)} == {
        ("south", "task-7"),
        ("north", "task-8"),
    }


def test_missing_file_in_a_city_is_an_error_and_shifts_no_pair(tmp_path):
    images, masks, *_ = create_export(tmp_path, EXPORTS["spacenet"])
    images[0].unlink()
    masks[2].unlink()
    pairing = find_pairs(tmp_path, None, None)
    assert {(pair.image, pair.mask) for pair in pairing.pairs} == {(images[i], masks[i]) for i in (1, 3, 4, 5)}
    assert len(pairing.errors) == 2


def test_format_1_pairing_ignores_later_formats(tmp_path):
    create_files(tmp_path, "images/a.png", "masks/a.png", "images/b.jp2", "masks/b.jp2")
    assert len(get_pairs(tmp_path)) == 2
    assert len(find_pairs(tmp_path, None, None, is_format_1=True).pairs) == 1
