"""Metrics from pixel counts. Counts are summed over a split first, so a scene without road has no undefined score."""

from dataclasses import astuple, dataclass


def _divide_counts(numerator: int, denominator: int, *, default: float) -> float:
    return numerator / denominator if denominator else default


@dataclass(frozen=True)
class ConfusionCounts:
    """The binary confusion matrix in pixels, with road as the positive class. Instances can be added."""

    true_positive: int = 0
    false_positive: int = 0
    false_negative: int = 0
    true_negative: int = 0

    def __add__(self, other: "ConfusionCounts") -> "ConfusionCounts":
        return ConfusionCounts(*(left + right for left, right in zip(astuple(self), astuple(other), strict=True)))

    @property
    def error_count(self) -> int:
        """The number of misclassified pixels."""
        return self.false_positive + self.false_negative

    @property
    def iou(self) -> float:
        """The IoU of the road class; 1 if neither the labels nor the prediction contain road."""
        return _divide_counts(self.true_positive, self.true_positive + self.error_count, default=1.0)

    @property
    def mean_iou(self) -> float:
        """The mean of the road IoU and the background IoU."""
        background_iou = _divide_counts(self.true_negative, self.true_negative + self.error_count, default=1.0)
        return (self.iou + background_iou) / 2

    @property
    def f1(self) -> float:
        """The F1 (Dice) score of the road class."""
        return _divide_counts(2 * self.true_positive, 2 * self.true_positive + self.error_count, default=1.0)

    @property
    def precision(self) -> float:
        """The fraction of predicted road pixels that are labeled as road."""
        predicted_count = self.true_positive + self.false_positive
        return _divide_counts(self.true_positive, predicted_count, default=float(not self.error_count))

    @property
    def recall(self) -> float:
        """The fraction of labeled road pixels that are predicted as road."""
        labeled_count = self.true_positive + self.false_negative
        return _divide_counts(self.true_positive, labeled_count, default=float(not self.error_count))

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics of the road class by key."""
        return {"iou": self.iou, "f1": self.f1, "precision": self.precision, "recall": self.recall}
