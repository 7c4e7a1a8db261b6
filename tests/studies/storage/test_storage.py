from contextlib import closing

import optuna
import pytest

from aoa.studies.storage import postgres as postgres_storage
from aoa.studies.storage.database import format_url_without_password, parse_url, redact_password
from aoa.studies.storage.location import StudyLocation
from aoa.trainers.errors import InputError


@pytest.fixture(params=["journal", "sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return StudyLocation(tmp_path, "one", request.getfixturevalue("postgres"))
    return StudyLocation(
        tmp_path, "one", parse_url(f"sqlite:///{tmp_path}/study.db") if request.param == "sqlite" else None
    )


def test_artifacts_are_replaced_listed_and_deleted(location, monkeypatch):
    monkeypatch.setattr(postgres_storage, "_CHUNK_BYTES", 4)
    with closing(location.connect()) as writer, closing(location.connect()) as reader:
        writer.artifacts.write("a", b"a long first version")
        writer.artifacts.write("a", b"0123456789")
        assert (reader.artifacts.read("a"), reader.artifacts.read("b"), reader.artifacts.list_names()) == (
            b"0123456789",
            None,
            ["a"],
        )
        reader.artifacts.delete("a")
        assert writer.artifacts.list_names() == []


def test_lock_is_exclusive_until_owner_closes(location):
    with closing(location.connect()) as other:
        with closing(location.connect()) as owner:
            assert owner.locks.try_acquire("trial-1")
            assert other.locks.is_locked("trial-1")
            assert not other.locks.is_locked("trial-2")
        with other.locks.hold("trial-1"):
            assert other.open_study("one").trials == []


def test_truncated_journal_is_repaired_for_plain_optuna(tmp_path):
    def add_trial():
        with closing(StudyLocation(tmp_path, "one").connect()) as connection:
            connection.open_study("one").add_trial(optuna.trial.create_trial(value=1.0))

    add_trial()
    journal = tmp_path / "study.journal"
    content = journal.read_bytes()
    last_line = content.splitlines(keepends=True)[-1]
    for byte_count in range(0, len(last_line), 37):
        journal.write_bytes(content + last_line[:byte_count])
        add_trial()
        add_trial()
        plain_storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
        assert len(optuna.load_study(study_name="one", storage=plain_storage).trials) == 3


@pytest.mark.parametrize("text", ["postgresql://me:s%40cret@db/x", "postgres://me@db/x?password=s%40cret"])
def test_password_is_redacted(text, tmp_path):
    url = parse_url(text)
    assert format_url_without_password(url) == "postgresql://me@db/x"
    assert "cret" not in redact_password(f"{text} s@cret", url) + repr(StudyLocation(tmp_path, "one", url))


@pytest.mark.parametrize(
    "text", ["me:secret@db", "postgresql://me:x@secret@db/x", "mysql://me:secret@db/x", "sqlite://"]
)
def test_invalid_url_is_rejected_without_echo(text):
    with pytest.raises(InputError) as error:
        parse_url(text)
    assert "secret" not in str(error.value)
