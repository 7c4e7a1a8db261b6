"""Run one method on the tables, store its results and print the comparison. See docs/benchmarks/scheduler.md."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

import pandas as pd

from benchmarks.scheduler.peers import PEERS, run_peer
from benchmarks.scheduler.report import RESULTS_DIRECTORY, RUN_COLUMNS, format_comparison
from benchmarks.scheduler.tables import PRIOR_QUANTILES, list_tables, load_table

SCHEDULER_BUDGETS = [2.5, 10.0]
PEER_BUDGETS = [2.5, 5.0, 10.0, 20.0]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scheduler", description=__doc__)
    parser.add_argument("tables_directory", type=Path, help="directory with one .npz file per table")
    parser.add_argument("--method", choices=["scheduler", *PEERS], default="scheduler")
    parser.add_argument("--split", choices=["report", "development"], default="report")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="give none to only print the results")
    parser.add_argument("--priors", choices=PRIOR_QUANTILES, nargs="+", default=list(PRIOR_QUANTILES))
    parser.add_argument("--budgets", type=float, nargs="+", help="in full trainings")
    arguments = parser.parse_args()
    if not list_tables(arguments.tables_directory, arguments.split):
        parser.error(f"{arguments.tables_directory} has no .npz tables for the {arguments.split} split")
    arguments.budgets = arguments.budgets or (PEER_BUDGETS if arguments.method in PEERS else SCHEDULER_BUDGETS)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    paths = list_tables(arguments.tables_directory, arguments.split)
    results_path = RESULTS_DIRECTORY / f"{arguments.method}.csv"
    for seed, table, prior in itertools.product(arguments.seeds, map(load_table, paths), arguments.priors):
        prior_row = table.get_prior_row(prior, seed)
        if arguments.method in PEERS:
            checkpoints = run_peer(arguments.method, table, prior_row, seed, arguments.budgets)
        else:
            from benchmarks.scheduler.study import run_study  # The peers' environments do not have this package.

            checkpoints = [run_study(table, prior_row, seed, budget) for budget in arguments.budgets]
        results = pd.DataFrame(
            [
                (table.name, prior, seed, budget, *checkpoint, *table.compute_regrets(checkpoint))
                for budget, checkpoint in zip(arguments.budgets, checkpoints, strict=True)
            ],
            columns=[*RUN_COLUMNS, "row", "step", "validation_regret", "test_regret"],
        )
        if results_path.exists():
            results = pd.concat([pd.read_csv(results_path), results]).drop_duplicates(RUN_COLUMNS, keep="last")
        results.sort_values(RUN_COLUMNS).round(4).to_csv(results_path, index=False)
    print(format_comparison([path.stem for path in paths]))


if __name__ == "__main__":
    main()
