"""Truncated, corrupt, missing and locked files in a run directory."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import optuna
import pytest

from aoa.studies.storage.database import parse_url
from aoa.studies.storage.filesystem import FileArtifactStore
from aoa.studies.storage.journal import get_backup_path
from aoa.studies.storage.location import StudyLocation
from aoa.studies.storage.run_directory import RunDirectory, load_study
from aoa.trainers import atomic_write
from aoa.trainers.checkpoints.checksum import add_checksum
from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.errors import InputError

STORED_RUN = Path(__file__).parents[2] / "formats" / "format_1" / "killed_in_continued_training"
FINAL_MODEL = add_checksum((STORED_RUN / "best.safetensors").read_bytes())
TRIAL_MODEL = add_checksum((STORED_RUN / "checkpoints" / "1.model.safetensors").read_bytes())
PREVIEW = (STORED_RUN / "predictions.png").read_bytes()
DAMAGES = {
    "truncated": lambda content: content[: len(content) * 3 // 4],
    "empty": lambda content: b"",
    "zeroed": lambda content: content[:-300] + bytes(100) + content[-200:],
    "missing": lambda content: None,
}


def damage_file(path, damage):
    content = DAMAGES[damage](path.read_bytes())
    assert content != path.read_bytes()
    path.unlink()
    if content is not None:
        path.write_bytes(content)


def read_trials(path):
    return [(trial.state, trial.params, trial.value) for trial in load_study(path).trials]


@pytest.fixture
def directory(tmp_path):
    """A finished run with checksums and backups."""
    directory = RunDirectory(shutil.copytree(STORED_RUN, tmp_path / "run"))
    for name in ("best.safetensors", "checkpoints/2.final-model.safetensors"):
        (directory.path / name).write_bytes(FINAL_MODEL)
    directory.write_config(directory.read_config())
    with closing(StudyLocation(directory.path, "unet").connect()) as connection:
        connection.back_up_trials()
    return directory


@pytest.fixture
def open_files(monkeypatch):
    """The names of files that cannot be replaced, as on Windows while another program has them open."""
    names = set()

    def replace_unless_open(source, target):
        if target.name in names:
            raise PermissionError
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(atomic_write, "RENAME_RETRY_SECONDS", ())
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    return names


@pytest.mark.parametrize("damage", ["truncated", "empty", "zeroed"])
@pytest.mark.parametrize("name", ["1.model.safetensors", "1.model.png"])
def test_damaged_artifact_is_reported_and_treated_as_missing(tmp_path, caplog, name, damage):
    artifacts, content = FileArtifactStore(tmp_path), PREVIEW if name.endswith("png") else TRIAL_MODEL
    artifacts.write(name, content)
    assert artifacts.read(name) == content
    damage_file(artifacts.get_path(name), damage)
    assert (artifacts.read(name), artifacts.list_names()) == (None, [])
    assert f"{artifacts.get_path(name)} is damaged" in caplog.text


def test_damaged_artifact_in_database_is_treated_as_missing(postgres, tmp_path, caplog):
    with closing(StudyLocation(tmp_path, "one", postgres).connect()) as connection:
        connection.artifacts.write("1.model.safetensors", TRIAL_MODEL[:-1])
        assert (connection.artifacts.read("1.model.safetensors"), connection.artifacts.list_names()) == (None, [])
    assert "database's checkpoint 1.model.safetensors is damaged" in caplog.text


@pytest.mark.parametrize("damage", DAMAGES)
def test_model_is_restored_from_checkpoints(directory, caplog, damage):
    damage_file(directory.path / "best.safetensors", damage)
    assert directory.get_model_path().read_bytes() == FINAL_MODEL
    assert f"{directory.path / 'best.safetensors'} is " in caplog.text
    assert (directory.path / "best.safetensors.damaged").exists() == (damage != "missing")


@pytest.mark.parametrize("damage", ["zeroed", "missing"])
def test_lost_model_is_not_replaced_by_weaker_checkpoint(directory, command, damage):
    for name in ("best.safetensors", "checkpoints/2.final-model.safetensors"):
        damage_file(directory.path / name, damage)
    assert directory.find_model_metadata() is None
    for subcommand in ("evaluate", "export", "train"):
        status, _, stderr = command(subcommand, directory.path)
        assert status == 2
        assert f"{directory.path / 'best.safetensors'} is " in stderr
        assert "no intact copy" in stderr
    assert directory.update_model(FINAL_MODEL, None)
    assert directory.get_model_path().read_bytes() == FINAL_MODEL


def test_model_of_newer_format_is_not_overwritten(directory):
    content = add_checksum((STORED_RUN / "best.safetensors").read_bytes().replace(b'format\\": 1', b'format\\": 9'))
    (directory.path / "best.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="Upgrade"):
        directory.update_model(FINAL_MODEL, None)
    assert (directory.path / "best.safetensors").read_bytes() == content


@pytest.mark.parametrize("damage", DAMAGES)
def test_preview_is_restored_from_checkpoints(directory, damage):
    damage_file(directory.path / "predictions.png", damage)
    assert directory.read_preview() == (directory.path / "predictions.png").read_bytes() == PREVIEW


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["run.json", "study.journal"])
def test_config_and_journal_are_restored_from_backup(directory, caplog, name, damage):
    content, trials = (directory.path / name).read_bytes(), read_trials(directory.path)
    damage_file(directory.path / name, damage)
    assert read_trials(directory.path) == trials
    assert (directory.path / name).read_bytes() == content
    assert f"{directory.path / name} is damaged" in caplog.text


def test_damaged_config_without_backup_is_reported(directory):
    for name in ("run.json", "run.backup.json"):
        damage_file(directory.path / name, "truncated")
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        directory.read_config()


def test_changed_digit_in_journal_is_restored_and_newer_trials_are_kept(directory):
    load_study(directory.path).add_trial(optuna.trial.create_trial(value=0.25))
    path, trials = directory.path / "study.journal", read_trials(directory.path)
    path.write_bytes(path.read_bytes().replace(b'"values":[0.', b'"values":[7.', 1))
    assert b'"values":[7.' in path.read_bytes()
    assert read_trials(directory.path) == trials


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_backup_does_not_affect_journal(directory, damage):
    trials = read_trials(directory.path)
    damage_file(get_backup_path(directory.path / "study.journal"), damage)
    assert read_trials(directory.path) == trials


@pytest.mark.parametrize("is_last_line", [False, True])
@pytest.mark.parametrize("line", [b'{"op_co\0\0\n', b"\xff\xfe\n", b"{}\n"])
def test_corrupt_line_after_backup_is_reported_and_study_resumes_before_it(directory, caplog, line, is_last_line):
    path, trials = directory.path / "study.journal", read_trials(directory.path)
    content = path.read_bytes()
    path.write_bytes(damaged_content := content + line + (b"" if is_last_line else content))
    message = f"Line {len(content.splitlines()) + 1} of {path} is corrupt"
    with pytest.raises(InputError) as error:
        load_study(directory.path)
    assert message in str(error.value)
    StudyLocation(directory.path, "unet").connect().close()
    assert message in caplog.text
    assert read_trials(directory.path) == trials
    assert (directory.path / "study.journal.damaged").read_bytes() == damaged_content


@pytest.mark.parametrize("damage", ["empty", "missing"])
def test_lost_journal_without_backup_is_reported(directory, damage):
    get_backup_path(directory.path / "study.journal").unlink()
    damage_file(directory.path / "study.journal", damage)
    with pytest.raises(InputError, match=r"study\.journal is damaged"):
        load_study(directory.path)


def test_truncated_sqlite_database_is_reported(tmp_path):
    location = StudyLocation(tmp_path, "one", parse_url(f"sqlite:///{tmp_path}/study.db"))
    location.connect().close()
    damage_file(tmp_path / "study.db", "truncated")
    with pytest.raises(InputError, match=r"study\.db is damaged"):
        location.connect()


def test_open_result_file_does_not_stop_other_results(directory, open_files, caplog):
    from aoa.studies.reporting.result_writer import write_tables

    open_files.add("trials.csv")
    (directory.path / "best.json").unlink()
    write_tables(directory, directory.read_config(), load_study(directory.path))
    assert json.loads((directory.path / "best.json").read_text())["model"]["final"]
    assert "trials.csv: it is open in another program" in caplog.text


def test_better_model_is_kept_while_model_file_is_open(directory, open_files):
    (directory.path / "best.safetensors").write_bytes(TRIAL_MODEL)
    shutil.rmtree(directory.path / "checkpoints")
    open_files.add("best.safetensors")
    assert directory.update_model(FINAL_MODEL, None)
    assert not directory.update_model(TRIAL_MODEL, None)
    assert directory.find_model_metadata() == read_metadata(FINAL_MODEL)
    assert directory.get_model_path().read_bytes() == FINAL_MODEL
    open_files.clear()
    assert directory.get_model_path() == directory.path / "best.safetensors"
    assert [path.read_bytes() for path in directory.path.glob("*.safetensors")] == [FINAL_MODEL]
