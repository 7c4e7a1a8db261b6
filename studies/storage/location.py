"""A picklable reference to a study, from which any process can connect to it."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aoa.studies.storage.base import StudyConnection
from aoa.studies.storage.filesystem import connect_directory
from aoa.studies.storage.journal import back_up_journal, open_journal
from aoa.studies.storage.run_directory import JOURNAL_FILE

if TYPE_CHECKING:
    import sqlalchemy


@dataclass(frozen=True)
class StudyLocation:
    """The study `study_name` in the database at `url`, or without one in the journal of `directory`."""

    directory: Path
    study_name: str
    url: "sqlalchemy.URL | None" = field(default=None, repr=False)  # Dask logs the repr of a task that fails

    def connect(self) -> StudyConnection:
        """Open a new connection, which the caller must close."""
        if self.url is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            journal_path = self.directory / JOURNAL_FILE
            connection = connect_directory(self.directory, open_journal(journal_path, discard_corrupt_tail=True))
            return replace(connection, back_up_trials=partial(back_up_journal, journal_path))
        from aoa.studies.storage.database import connect_database

        return connect_database(self.url, self.study_name)

    def redact_secrets(self, text: str) -> str:
        """Return `text` without the database password."""
        if self.url is None:
            return text
        from aoa.studies.storage.database import redact_password

        return redact_password(text, self.url)
