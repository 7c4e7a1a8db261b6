"""Lines and progress bars. Nothing is read as markup, so users' names and paths print as they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table


def create_console(*, quiet: bool = False, stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet, stderr=stderr)


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


@contextmanager
def open_progress_bar(console: Console) -> Iterator[Callable[[str, float, float], None]]:
    """Yields a function of the text, the work done and all the work. Logs and pipes get no bar."""
    columns = BarColumn(24), TextColumn("{task.description}", markup=False)
    live = (console.is_terminal or console.is_jupyter) and not console.quiet
    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=4) as bar:
        task = bar.add_task("", visible=False)
        yield lambda text, done, total: bar.update(task, description=text, completed=done, total=total, visible=True)


def print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if not console.is_terminal:  # a log has no width to fit
        console.width = 1000
    console.print(table, soft_wrap=False)
