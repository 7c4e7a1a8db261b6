"""Processes many files in a thread pool, reports progress, and collects all input errors into one message."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aoa.trainers.errors import InputError

ProgressCallback = Callable[[str, int, int], None]  # task name, completed count, total count
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8
MAX_ERRORS_SHOWN = 50


def run_parallel(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    task_name: str,
    progress: ProgressCallback | None,
    errors: list[str],
    threads: int | None = None,
) -> list[Result]:
    """Apply a function to every item.

    Args:
        function: Called once per item, in a worker thread.
        items: The arguments of `function`.
        task_name: Passed to `progress`.
        progress: Called after each item.
        errors: Receives the message of each `InputError` that `function` raises.
        threads: The pool size. By default the number of usable cores, up to `MAX_THREADS`.

    Returns:
        The results in the order of `items`, without those of the items that failed.
    """
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(threads or min(core_count, MAX_THREADS))
    results = []
    try:
        for completed_count, future in enumerate([pool.submit(function, item) for item in items], 1):
            try:
                results.append(future.result())
            except InputError as error:
                errors.append(str(error))
            if progress:
                progress(task_name, completed_count, len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def raise_errors(errors: Sequence[str]) -> None:
    """Raise one `InputError` that lists `errors`, if there are any."""
    if len(errors) == 1:
        raise InputError(errors[0])
    if errors:
        lines = [f"Found {len(errors)} problems:", *errors[:MAX_ERRORS_SHOWN]]
        if len(errors) > MAX_ERRORS_SHOWN:
            lines.append(f"... and {len(errors) - MAX_ERRORS_SHOWN} more.")
        raise InputError("\n  ".join(lines))
