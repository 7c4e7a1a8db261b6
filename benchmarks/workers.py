"""The utilization of local workers on an objective that sleeps.

python -m benchmarks.workers [--workers 8] [--storage postgresql://...]
"""

import argparse
import secrets
import tempfile
from pathlib import Path

import optuna

from aoa.studies.storage.database import parse_url
from aoa.studies.storage.location import StudyLocation
from tests.support.stub_study import run_stub_study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--trials", type=int, default=160)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--storage", type=parse_url)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        location = StudyLocation(Path(directory), f"stub-{secrets.token_hex(4)}", arguments.storage)
        trials, _ = run_stub_study(
            location, arguments.trials, trial_seconds=arguments.seconds, worker_count=arguments.workers
        )
    intervals_by_worker: dict[int, list[list[float]]] = {}
    for trial in trials:
        intervals_by_worker.setdefault(trial.user_attrs["worker"]["pid"], []).append(trial.user_attrs["busy"])
    busy_seconds = sum(end - start for intervals in intervals_by_worker.values() for start, end in intervals)
    total_seconds = sum(intervals[-1][1] - intervals[0][0] for intervals in intervals_by_worker.values())
    utilization = busy_seconds / total_seconds  # from each worker's first trial to its last
    print(f"{len(intervals_by_worker)} workers ran {len(trials)} trials at {utilization:.1%} utilization.")


if __name__ == "__main__":
    main()
