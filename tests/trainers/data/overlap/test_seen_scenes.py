import numpy as np

from aoa.trainers.data import DataSource, load_scenes
from aoa.trainers.data.overlap.seen_scenes import SeenScenes
from tests.support.tiles import generate_road_grid, shift_transform, write_tile


def test_seen_scenes_are_recognized_by_footprint_and_content(tmp_path):
    (image, road), (other_image, other_road) = generate_road_grid(0, (256, 256)), generate_road_grid(1, (256, 256))
    write_tile(tmp_path / "seen", "a.tif", image, road, crs="EPSG:32611", transform=shift_transform(0, 0))
    (tmp_path / "seen.npz").write_bytes(
        SeenScenes.create([load_scenes(DataSource(str(tmp_path / "seen")))]).serialize()
    )

    root = tmp_path / "given"
    write_tile(root, "seen renamed.png", image, road)
    write_tile(root, "seen recompressed.jpg", image, road, quality=90)
    write_tile(root, "seen rotated.png", np.rot90(image), np.rot90(road))
    write_tile(root, "seen cropped.png", image[101:171, 33:113], road[101:171, 33:113])
    for seed, (name, x) in enumerate((("seen footprint.tif", 250), ("new adjacent.tif", 256)), 2):
        georeference = {"crs": "EPSG:32611", "transform": shift_transform(x, 0)}
        write_tile(root, name, *generate_road_grid(seed, (64, 64)), **georeference)
    other_image[:40, :80] = image[:40, :80]
    write_tile(root, "new with logo.png", other_image, other_road)
    scenes = load_scenes(DataSource(str(root)))
    is_seen = SeenScenes.load(tmp_path / "seen.npz").match(scenes)
    assert dict(zip(scenes.names, is_seen, strict=True)) == {name: "seen" in name for name in scenes.names}
