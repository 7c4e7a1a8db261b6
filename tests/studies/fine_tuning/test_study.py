"""Whole fine-tuning studies."""

import json
import shutil

import numpy as np

from aoa.studies import TrainedRun, run_study
from aoa.studies.reporting.reproduction import format_reproduction
from aoa.trainers.data import DataSource
from tests.support.sample_files import save_image


def test_study_adapts_the_source_and_does_not_depend_on_it_afterward(source_run, arrays, tmp_path, command):
    # The format-1 source stores no scenes. This run derives them from the arrays, and passes them on.
    parent, run, data = tmp_path / "parent", tmp_path / "run", tmp_path / "data"
    options = {"trials": 1, "samples": 8, "final_samples": 8, "space": {"learning_rate": 1.0}, "quiet": True}
    result = run_study(images=arrays[0], masks=arrays[1], init_from=source_run, out=parent, **options)
    assert result.validation["iou"] > 0.99
    assert TrainedRun(parent).metadata.samples == 0  # that learning rate destroys the weights, so the source's are kept

    for name, scale, images in (("seen", 1, arrays[0]), ("data", 2, arrays[0][:, ::-1, :, ::-1] // 2 * 2)):
        masks = arrays[1] if name == "seen" else arrays[1][:, ::-1]
        for kind, scenes in (("images", images), ("masks", masks.astype(np.uint8) * 255)):
            for index, scene in enumerate(scenes):
                save_image(tmp_path / name / kind / f"{index}.png", scene.repeat(scale, 0).repeat(scale, 1))
    (tmp_path / "study.toml").write_text('init_from = "parent"\nsamples = 16\nfinal_samples = 0')
    arguments = ("--config", tmp_path / "study.toml", "--data", data, "--bands", "1,2", "--out", run)
    status, output, _ = command(*arguments, "--trials", 6)
    assert status == 0
    assert "Trial 0 has downscale 2, and the source had 1" in output
    assert "the weights of the source's band 3" in output
    assert json.loads((run / "best.json").read_text())["model"]["validation"]["iou"] > 0.5

    shutil.rmtree(parent)
    trained = TrainedRun(run)
    assert f"--init-from {run / 'init-from'}" in format_reproduction(trained.run_config, run)[0]
    assert trained.evaluate(DataSource(str(tmp_path / "seen")))["left_out_count"] == 7
