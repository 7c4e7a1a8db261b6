"""Formats the stored results as Markdown tables."""

import pandas

from aoa.studies.reporting.tables import format_markdown
from benchmarks.networks.runs import ORACLE, TABLES, Run

ORACLE_LABEL = "CoANet-UB (oracle: reads the labels, not ranked)"
# column: its title, divisor and number of decimals
COLUMNS = {
    "validation_iou": ("Val IoU", 1, 3),
    "iou": ("IoU", 1, 3),
    "f1": ("F1", 1, 3),
    "precision": ("Precision", 1, 3),
    "recall": ("Recall", 1, 3),
    "sample_count": ("Crops", 1, 0),
    "parameters": ("M params", 1e6, 2),
    "flops": ("GFLOPs", 1e9, 1),
    "fps": ("FPS", 1, 1),
}


def format_cell(rows: pandas.DataFrame, column: str) -> str:
    """Return the mean of `column` over the seeds in `rows`, and for an IoU also the standard deviation."""
    _, divisor, decimal_count = COLUMNS[column]
    if (values := rows[column].dropna() / divisor).empty:
        return ""
    spread = f" ± {values.std():.3f}" if column.endswith("iou") and len(values) > 1 else ""
    return f"{values.mean():,.{decimal_count}f}{spread}"


def format_tables(table_name: str, runs: list[Run], results: list[dict]) -> list[str]:
    """Return one table per data set, of the `results` that belong to `runs`. Networks are ranked by validation IoU."""
    keys = {*runs, *(run._replace(variant=ORACLE) for run in runs)}
    selected = [row for row in results if Run(*(row[field] for field in Run._fields)) in keys]
    tables = []
    for data, rows in pandas.DataFrame(selected, columns=[*Run._fields, *COLUMNS]).groupby("data"):
        groups = dict(list(rows.groupby(["network", "variant"])))
        labels = {key: label for key, label in TABLES[table_name].rows.items() if key in groups}
        if table_name == "networks":
            labels = dict(sorted(labels.items(), key=lambda item: -groups[item[0]].validation_iou.mean()))
            labels |= {key: ORACLE_LABEL for key in groups if key[1] == ORACLE}
        cells = [
            [label, *(format_cell(groups[key], column) for column in COLUMNS), str(len(groups[key]))]
            for key, label in labels.items()
        ]
        header = ["Network", *(title for title, _, _ in COLUMNS.values()), "Seeds"]
        tables.append(f"Table `{table_name}` on {data}:\n\n{format_markdown(header, cells)}")
    return tables
