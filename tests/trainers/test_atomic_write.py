"""Replacing a file that another program has open, which Windows refuses."""

import os
from pathlib import Path

import pytest

from aoa.trainers import atomic_write
from aoa.trainers.atomic_write import FileInUseError, write_atomically


@pytest.mark.parametrize(("refusal_count", "expected"), [(2, "new"), (3, "old")])
def test_refused_rename_is_retried_and_never_destroys_target(tmp_path, monkeypatch, refusal_count, expected):
    refusals, path = [PermissionError()] * refusal_count, tmp_path / "table.csv"

    def replace_unless_refused(source, target):
        if refusals:
            raise refusals.pop()
        os.rename(source, target)  # noqa: PTH104

    path.write_text("old")
    monkeypatch.setattr(atomic_write, "RENAME_RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(Path, "replace", replace_unless_refused)
    if expected == "old":
        with pytest.raises(FileInUseError, match=r"table\.csv: it is open in another program"):
            write_atomically(path, "new")
    else:
        write_atomically(path, "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"table.csv": expected}
