"""Train every network, and the ablations of the QDCNN and PCCAU-Net papers, for equal time, and print the tables.

python -m benchmarks.networks DATA_ROOT [--seconds 90] [--seeds 0] [--tables qdcnn networks pccau] [--timeout SECONDS]

DATA_ROOT holds massachusetts/ and deepglobe/. Rows are kept in the results file, and only missing ones are run.
The process uses one core. Start the same command once per idle core, and the processes share the rows.
"""

import argparse
import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import filelock

from aoa.studies.process import speed_up_process
from benchmarks.networks.report import format_tables
from benchmarks.networks.runs import DATA_NAMES, TABLES, Run, list_runs, sort_by_priority
from benchmarks.results_file import add_result, create_lock, has_result, read_results


def run_missing(runs: list[Run], data_root: Path, results_path: Path, deadline: float) -> None:
    """Measure those of `runs` that are not stored, not locked by another process, and can train before `deadline`."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for torch, and for the workers of a study
    speed_up_process()
    from benchmarks.networks.measurement import measure_run  # it imports torch

    for run in runs:
        with suppress(filelock.Timeout), create_lock(results_path, run._asdict()).acquire(blocking=False):
            start_time = time.time()
            if has_result(results_path, run._asdict()) or start_time + run.seconds + run.tuning_seconds > deadline:
                continue
            for measured_run, result in measure_run(run, data_root).items():
                add_result(results_path, measured_run._asdict(), result)
            print(*run[:4], f"IoU {result['iou']:.3f} in {time.time() - start_time:.1f} s", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_root", type=Path, nargs="?", help="without it, the stored results are printed")
    parser.add_argument("--seconds", type=float, default=90.0, help="the training time of each row")
    parser.add_argument("--tuning-seconds", type=float, default=180.0, help="the timeout of a tuned row's study")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="in order of priority")
    parser.add_argument("--data", nargs="+", choices=DATA_NAMES, help="default: both for qdcnn, else the first")
    parser.add_argument("--timeout", type=float, default=math.inf, help="skip rows that would train beyond it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", choices=["compact", "full"], default="compact")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.csv"))
    options = parser.parse_args()
    template = Run("", "", "", 0, options.seconds, options.tuning_seconds, options.device, options.size)
    table_runs = {name: list_runs(template, name, options.data, options.seeds) for name in options.tables}
    if options.data_root:
        runs = sort_by_priority([run for runs in table_runs.values() for run in runs])
        run_missing(runs, options.data_root.resolve(), options.results, time.time() + options.timeout)
    results = read_results(options.results)
    tables = [table for name, runs in table_runs.items() for table in format_tables(name, runs, results)]
    print("\n".join(tables) or f"{options.results} has no rows for these options.")


if __name__ == "__main__":
    main()
