import numpy as np

from aoa.trainers.data.pairing import find_images, format_skipped_files
from tests.support.sample_files import generate_scene, save_image


def test_only_files_whose_name_and_pixels_say_mask_are_skipped(tmp_path):
    image, road = generate_scene()
    image_names = ["GT_zone1.tif", "a.webp", "a_sat.png", "labels/b.png", "site.tif", "site_map.tif"]
    for name in image_names:
        save_image(tmp_path / name, image)
    for name in ("a_mask.png", "masks/c.jpg"):
        save_image(tmp_path / name, road * np.uint8(255))
    for name in ("d.bmp", ".e.png", "site.tfw", "._site.tif"):
        (tmp_path / name).touch()
    paths, skipped = find_images(tmp_path)
    assert paths == [tmp_path / name for name in image_names]
    assert format_skipped_files(skipped) == [
        f"Skipped in {tmp_path} (hidden): .e.png",
        f"Skipped in {tmp_path} (not a supported image format): d.bmp",
        f"Skipped in {tmp_path} (mask, by its name and its pixels): a_mask.png",
        f"Skipped in {tmp_path / 'masks'} (mask, by its name and its pixels): c.jpg",
    ]
