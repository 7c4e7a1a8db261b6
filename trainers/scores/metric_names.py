"""The keys of the metrics and their display names. Importing this module does not import NumPy or torch."""

from typing import NamedTuple


class MetricName(NamedTuple):
    """How a metric is displayed: `title` in a list, `abbreviation` in a table header, with `decimal_count` decimals."""

    title: str
    abbreviation: str
    decimal_count: int = 3


# In display order. `score_masks` returns exactly these keys.
METRIC_NAMES = {
    "iou": MetricName("Road IoU", "IoU"),
    "mean_iou": MetricName("Mean IoU of road and background", "mIoU"),
    "f1": MetricName("F1 (Dice)", "F1"),
    "precision": MetricName("Precision", "Precision"),
    "recall": MetricName("Recall", "Recall"),
    "relaxed_precision": MetricName("Relaxed precision (3 px)", "Relaxed P"),
    "relaxed_recall": MetricName("Relaxed recall (3 px)", "Relaxed R"),
    "cldice": MetricName("clDice (connectivity)", "clDice"),
    "apls": MetricName("APLS (routing)", "APLS"),
    "hausdorff": MetricName("Hausdorff distance, px", "HD", 0),
    "hausdorff_95": MetricName("Hausdorff 95th percentile, px", "HD95", 0),
}
