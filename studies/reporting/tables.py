"""Tables as CSV and Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas


def _escape_formula(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def format_csv(frame: "pandas.DataFrame") -> str:
    text = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"])
    return frame.assign(**{name: text[name].map(_escape_formula) for name in text}).to_csv(
        index=False, lineterminator="\n"
    )


def format_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def format_row(cells: Sequence[str]) -> str:
        return (
            "| "
            + " | ".join(re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split())) for cell in cells)
            + " |\n"
        )

    return format_row(header) + "|" + "---|" * len(header) + "\n" + "".join(map(format_row, rows))
