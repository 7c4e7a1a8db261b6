"""The tables of the comparison page, and the runs that fill them."""

from collections.abc import Sequence
from typing import NamedTuple

from aoa.search_spaces import SPACES

# The variants of a network's row, besides the letters of PCCAU-Net's ablation.
START, UNTUNED, TUNED, AOA_ANGLES, ORACLE = "start", "untuned", "tuned", "aoa-angles", "oracle"
DATA_NAMES = ("massachusetts", "deepglobe")


class Run(NamedTuple):
    """One training of `seconds`. The field names are the key columns of the results file."""

    data: str
    network: str
    variant: str
    seed: int
    seconds: float
    tuning_seconds: float  # 0 unless `variant` is TUNED
    device: str
    size: str  # "compact" or "full"


class Table(NamedTuple):
    """The label of each pair of network and variant in `rows`, and the data sets that are measured by default."""

    rows: dict[tuple[str, str], str]
    data_names: tuple[str, ...]


TABLES = {
    "qdcnn": Table(
        {
            ("dcnn", UNTUNED): "dcnn, untuned",
            ("qdcnn", UNTUNED): "qdcnn, untuned",
            ("dcnn", START): "dcnn, starting configuration",
            ("qdcnn", START): "qdcnn, starting configuration",
            ("qdcnn", AOA_ANGLES): "qdcnn, the same with angles by AOA",
            ("dcnn", TUNED): "dcnn, tuned",
            ("qdcnn", TUNED): "qdcnn, tuned",
        },
        DATA_NAMES,
    ),
    "networks": Table({(network, START): network for network in SPACES}, DATA_NAMES[:1]),
    "pccau": Table(
        {
            ("pccau", "a"): "a: U-Net with CoordConv",
            ("pccau", "b"): "b: a + pyramid",
            ("pccau", "c"): "c: a + cross attention",
            ("pccau", "d"): "d: c + fusion attention",
            ("pccau", START): "e: all",
        },
        DATA_NAMES[:1],
    ),
}


def list_runs(template: Run, table_name: str, data_names: Sequence[str] | None, seeds: Sequence[int]) -> list[Run]:
    """Return the runs of a table, with the budget, device and size of `template`."""
    table = TABLES[table_name]
    return [
        template._replace(
            data=data,
            network=network,
            variant=variant,
            seed=seed,
            tuning_seconds=template.tuning_seconds if variant == TUNED else 0.0,
        )
        for seed in seeds
        for data in data_names or table.data_names
        for network, variant in table.rows
    ]


def sort_by_priority(runs: Sequence[Run]) -> list[Run]:
    """Return `runs` without duplicates, seed by seed. Tuned rows, which cost the most, come last in each seed."""
    return sorted(dict.fromkeys(runs), key=lambda run: (run.seed, run.variant == TUNED))
