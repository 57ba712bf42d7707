"""What held-out rows show about the thresholds for a target precision or recall."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ...data.label_map import LabelIndexMap
from ...io.archive import Archive, require

TARGET_METRICS = "precision", "recall"
MEASUREMENTS = "bound", "precision", "recall", "coverage"


@dataclass(frozen=True)
class TargetReport:
    """The value of `threshold_report_`.

    Under threshold="per_label", every attribute after `target` is an array with a value per label.

    Attributes
    ----------
    metric : {"precision", "recall"}
        `threshold_metric`.
    target : float
        `threshold_target`.
    is_met : bool
        Whether `bound` is at least `target`.
    bound : float
        The lower confidence bound on the metric for new rows; 0 if no rows were held out.
    precision, recall : float
        Their values on the held-out rows.
    coverage : float
        The fraction of those rows with a predicted label.
    """

    metric: str
    target: float
    is_met: Any = field(init=False)
    bound: Any
    precision: Any
    recall: Any
    coverage: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_met", self.bound >= self.target)

    @classmethod
    def from_table(cls, metric: str, target: float, table: Any) -> Self:
        """`table` has a number for each of MEASUREMENTS, or a row with a column per label."""
        return cls(metric, float(target), *(table.tolist() if table.ndim == 1 else table))

    @property
    def is_per_label(self) -> bool:
        return np.ndim(self.bound) > 0

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        names = MEASUREMENTS if self.is_per_label else ()
        arrays: dict[str, Any] = {n: label_map.expand_label_axis(getattr(self, n)) for n in names}
        return replace(self, **arrays)

    def describe_shortfall(self, label_names: list[str]) -> str:
        """Return what is reachable, for a target that is not met."""
        subject = f"threshold_target={self.target:g} is out of reach"
        if self.is_per_label:
            labels = np.flatnonzero(~self.is_met)
            closest = labels[np.argsort(-self.bound[labels], stable=True)[:5]]
            bounds = ", ".join(f"{label_names[i]} {_round_down(self.bound[i])}" for i in closest)
            return (
                f"{subject} for {len(labels):,} of {len(label_names):,} labels. Their highest "
                f"bounds on {self.metric} are: {bounds}. See threshold_report_."
            )
        if not self.bound:
            return (
                f"{subject}: no held-out row gives evidence of any {self.metric}. Train on more "
                "rows, or call tune_threshold on new ones."
            )
        return (
            f"{subject}: the held-out rows support a {self.metric} of at most "
            f"{_round_down(self.bound)}, and the threshold is set for that. On those rows it has "
            f"precision {self.precision:.2f}, recall {self.recall:.2f} and coverage "
            f"{self.coverage:.2f}. Lower threshold_target, or train on more rows."
        )

    def save(self, archive: Archive) -> None:
        for name in "metric", "target", "is_per_label":
            archive.metadata[name] = getattr(self, name)
        archive["table"] = np.array([getattr(self, name) for name in MEASUREMENTS], np.float64)

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> Self:
        metric, target = archive.metadata["metric"], archive.metadata["target"]
        label_axis = (n_labels,) if archive.metadata["is_per_label"] else ()
        table = archive.get_array("table", np.float64, len(MEASUREMENTS), *label_axis)
        require(metric in TARGET_METRICS, f"thresholds.report.metric must be in {TARGET_METRICS}")
        require(np.isfinite(table).all(), "thresholds.report.table must be finite")
        return cls.from_table(metric, target, table)


def _round_down(bound: float) -> str:
    """So that the printed value is itself reachable."""
    return f"{np.floor(bound * 1000) / 1000:.3f}"
