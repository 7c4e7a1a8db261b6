"""`report` and `compare`."""

import re
import shlex

import pandas
import pytest
from PIL import Image

from aoa.studies import TrainedRun
from tests.support.run_files import copy_run_with_config, read_trial_results


def test_report_is_self_contained_and_its_command_reproduces_run(run, command, tmp_path, monkeypatch):
    (run / "report.html").unlink()
    assert command("report", run)[0] == 0
    text = (run / "report.html").read_text()
    assert text.count('src="data:image/png') == text.count("src=") == 4
    assert "<h2>Quantum circuit</h2>" in text
    assert f"Final model (qdcnn, trial {TrainedRun(run).metadata.trial}," in text
    assert 'class="bar"' in text
    monkeypatch.chdir(tmp_path)
    assert command(*shlex.split(re.search("<pre>aoa-tune (.*)</pre>", text)[1]), "--device", "cpu")[0] == 0
    assert read_trial_results(tmp_path / "moved-again") == read_trial_results(run)


def test_compare_groups_seeds_and_rejects_other_data(run, command, tmp_path):
    repeat, other = copy_run_with_config(run, "repeat", seed=1), copy_run_with_config(run, "other", study="=x|<b>")
    status, stdout, _ = command("compare", run, repeat, other, "--out", tmp_path / "out")
    assert status == 0
    assert "± 0.000" in stdout
    table = pandas.read_csv(tmp_path / "out" / "table.csv")
    assert dict(zip(table.run, table.seeds, strict=True)) == {"qdcnn": 2, "'=x|<b>": 1}
    assert table.iou[0] == pytest.approx(TrainedRun(run).evaluate()["iou"])
    assert r"=x\|\<b\>" in (tmp_path / "out" / "table.md").read_text()
    assert Image.open(tmp_path / "out" / "predictions.png").width > 500
    status, _, stderr = command("compare", run, copy_run_with_config(run, "foreign", fingerprint="0"))
    assert status == 2
    assert "different data" in stderr
    assert command("report", other)[0] == 0
    assert "<b>:" not in (other / "report.html").read_text()
