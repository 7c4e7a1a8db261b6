"""Error messages and exit status for invalid input."""

import pytest

from tests.support.run_files import SMALL_ARGUMENTS, copy_run_with_config


def test_newer_format_is_rejected(run, command):
    assert "Upgrade" in command("report", copy_run_with_config(run, "newer", format=99))[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--study", "qdcn"], "Did you mean 'qdcnn'"),
        (["--trials", "3"], "--study"),
        (["--study", "dcnn", "--trials", "many"], "--trials"),
        (["--study", "dcnn", "--trials", "0"], "trials"),
        (["--study", "dcnn", "--data", "nowhere"], "does not exist"),
        (["--study", "dcnn", "--device", "cuda:99"], "not available"),
        (["--study", "dcnn", "--config", "none.toml"], "none.toml"),
        (["--study", "dcnn", "--scheduler", "tcp://127.0.0.1:1"], "--storage"),
        (["--model", "absent:build"], "Cannot load"),
        (["--stduy", "dcnn"], "--study"),
        (["evaluate", "nowhere"], "not a run directory"),
        (["check-data", "."], "has no PNG"),
        (["--seed", "1", "train", "run"], "Option --seed must follow the subcommand `train`"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, stderr = command(*arguments)
    assert status == 2
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_invalid_space_parameter_is_rejected_before_first_trial(command, tmp_path):
    for line, message in [
        ("learing_rate = 0.1", "Did you mean 'learning_rate'"),
        ('gate_set = ["cnot", "x"]', "gate set"),
    ]:
        (tmp_path / "study.toml").write_text(f"[space]\n{line}")
        status, _, stderr = command(*SMALL_ARGUMENTS, "--config", tmp_path / "study.toml", "--out", tmp_path / "run")
        assert status == 2
        assert message in stderr
        assert not (tmp_path / "run").exists()


def test_parent_directory_error_suggests_run(command, run):
    status, _, stderr = command("report", run.parent)
    assert status == 2
    assert f"such as {run}." in stderr
