"""The comparison of the stored results."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

RESULTS_DIRECTORY = Path(__file__).parent / "results"
RUN_COLUMNS = ["table", "prior", "seed", "budget"]
REGRET_COLUMNS = ["validation_regret", "test_regret"]


def format_comparison(table_names: list[str]) -> str:
    """Format the mean regrets on `table_names`, and the paired differences between each peer and half its budget."""
    results = pd.concat(pd.read_csv(path).assign(method=path.stem) for path in sorted(RESULTS_DIRECTORY.glob("*.csv")))
    results = results[results["table"].isin(table_names)]
    means = results.pivot_table(REGRET_COLUMNS, ["prior", "method"], "budget")
    halved = results[results["method"] == "scheduler"].drop(columns="method").assign(budget=lambda own: 2 * own.budget)
    pairs = results[results["method"] != "scheduler"].merge(halved, on=RUN_COLUMNS, suffixes=("_peer", ""))
    for column in REGRET_COLUMNS:
        pairs[column] -= pairs[f"{column}_peer"]
    table_means = pairs.groupby(["budget", "prior", "method", "table"])[REGRET_COLUMNS].mean()
    differences = table_means.groupby(["budget", "prior", "method"]).agg(["mean", "sem"])
    return (
        f"Mean regret by budget:\n{means.round(3).to_string()}\n\n"
        "Regret of the scheduler at half the budget minus that of the peer (standard error over tables):\n"
        f"{differences.round(3).to_string()}"
    )
