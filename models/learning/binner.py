"""Ordinal classes of gain with equal counts. A label's class is the number of edges at or below it, in float64."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pipeline.models.errors import InputError
from pipeline.models.learning.axis import LabelAxis
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.models.learning.splits import SplitRule
from pipeline.models.settings import Settings

STD_FLOOR = 1e-4


class BinnerSettings(Settings):
    """The [binner] table. With a `stage`, labels are z-scored among snippets that have come equally far."""

    metric: Metric = "rri"
    classes: int = Field(default=15, ge=2, le=1000)
    stage: Literal["none", "views", "points"] = "none"
    stage_groups: int = Field(default=4, ge=1, le=1000)

    @property
    def label(self) -> str:
        """The array that is binned."""
        return GAINS[self.metric].array

    def progress_of(self, sample: Mapping[str, np.ndarray]) -> float:
        if self.stage == "none":
            return 0.0
        return float(sample["views_so_far"] if self.stage == "views" else len(sample["points"]))


class Provenance(Settings):
    """What the binner was fitted on: the label stage's settings, the split, and a digest of each training scene."""

    labels: Mapping[str, Any] = Field(default_factory=dict)
    split: SplitRule = SplitRule()
    scenes: dict[str, str] = Field(default_factory=dict)


class ProgressGroups(Settings):
    """Snippets grouped by their progress, cut at `edges`, with the mean and std of each group's labels."""

    edges: tuple[float, ...]
    means: tuple[float, ...]
    stds: tuple[float, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.edges) + 1 == len(self.means) == len(self.stds) or min(self.stds) <= 0:
            raise ValueError("each group needs a mean and a positive std")
        return self

    def normalise(self, gains: np.ndarray, progress: float | np.ndarray) -> np.ndarray:
        group = np.searchsorted(self.edges, progress, side="right")
        return np.tanh((gains - np.take(self.means, group)) / np.take(self.stds, group))


class Binner(Settings):
    """`edges` and the histogram are of the gain, or of its normalised value if there are `stages`; not so the means."""

    version: int = 1
    settings: BinnerSettings
    num_classes: int
    tie_rule: Literal["label = number of edges <= value"] = "label = number of edges <= value"
    method: Literal["quantiles", "ties_apart"]
    sample_count: int
    edges: tuple[float, ...]
    bin_counts: tuple[int, ...]
    bin_means: tuple[float, ...]
    bin_stds: tuple[float, ...]
    stages: ProgressGroups | None
    histogram_edges: tuple[float, ...]
    histogram_counts: tuple[int, ...]
    provenance: Provenance

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sizes = {len(self.edges) + 1, len(self.bin_counts), len(self.bin_means), len(self.bin_stds)}
        if sizes | {self.settings.classes} != {self.num_classes}:
            raise ValueError("the edges, counts, means and stds do not fit the number of classes")
        if (np.diff(self.edges) <= 0).any() or min(self.bin_counts) < 1 or sum(self.bin_counts) != self.sample_count:
            raise ValueError("the edges must increase, and the counts be positive and add up to sample_count")
        return self

    def classify(self, gains: np.ndarray, progress: float = 0.0) -> np.ndarray:
        values = np.asarray(gains, np.float64)
        return np.searchsorted(self.edges, self.stages.normalise(values, progress) if self.stages else values, "right")

    @property
    def scale(self) -> float:
        """What gains are divided by for the losses, whose weights suit RRI's range of 0 to 1."""
        return 1.0 if self.settings.metric == "rri" else self.bin_means[-1]

    @property
    def log_edges(self) -> np.ndarray:
        """(K - 1,): the logs of gains between the classes, in units of the `scale`."""
        means = np.divide(self.bin_means, self.scale)
        return np.log(((means[:-1] + means[1:]) / 2).clip(min=1e-6))

    @property
    def priors(self) -> np.ndarray:
        """(K - 1,): the share of training labels above each class."""
        return 1 - np.cumsum(self.bin_counts)[:-1] / self.sample_count


def fit_bins(gains: np.ndarray, progress: np.ndarray, settings: BinnerSettings, provenance: Provenance) -> Binner:
    """Fit on the finite ones of the labels `gains` (M,), each with its snippet's `progress` (M,)."""
    finite = np.isfinite(gains)
    gains, progress = gains[finite].astype(np.float64), progress[finite]
    if not len(gains):
        raise InputError("the training scenes have no finite label")
    groups = None if settings.stage == "none" else _fit_groups(gains, progress, settings)
    values = groups.normalise(gains, progress) if groups else gains
    edges, tied = class_edges(values, settings.classes)
    classes = np.searchsorted(edges, values, side="right")
    counts, means, stds = _moments(gains, classes)
    bars, bar_edges = LabelAxis.around(edges).histogram(values)
    return Binner(
        settings=settings,
        num_classes=settings.classes,
        method="ties_apart" if tied else "quantiles",
        sample_count=len(gains),
        edges=edges.tolist(),
        bin_counts=counts.tolist(),
        bin_means=means.tolist(),
        bin_stds=stds.tolist(),
        stages=groups,
        histogram_edges=bar_edges.tolist(),
        histogram_counts=bars.tolist(),
        provenance=provenance,
    )


def class_edges(values: np.ndarray, classes: int) -> tuple[np.ndarray, bool]:
    """Increasing edges that leave no class empty, and whether ties forced them away from the plain quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < classes:
        raise InputError(
            f"{classes} classes need as many distinct labels, and the training scenes have {len(distinct)}: "
            "label more snippets, or lower --classes"
        )
    edges = np.quantile(values, np.arange(1, classes) / classes)
    filled = np.unique(np.searchsorted(edges, distinct, side="right"))
    if len(filled) == classes and counts.max() <= -(-len(values) // classes):
        return edges, False
    return distinct[_class_starts(counts, classes)], True


def _class_starts(counts: np.ndarray, classes: int) -> Sequence[int]:
    """Where each class but the first starts among distinct values. One that overfills a class gets it to itself."""
    if classes <= 1:
        return []
    heaviest, total = int(counts.argmax()), int(counts.sum())
    if counts[heaviest] * classes <= total:
        middles = 2 * np.cumsum(counts) - counts
        return np.searchsorted(middles * classes, 2 * total * np.arange(1, classes)).tolist()
    below, above, rest = counts[:heaviest], counts[heaviest + 1 :], classes - 1
    lower = round(rest * below.sum() / (below.sum() + above.sum()))
    lower = min(max(lower, min(len(below), 1)), rest - min(len(above), 1))
    lower = min(max(lower, rest - len(above)), len(below))
    starts = [*_class_starts(below, lower), heaviest] if lower else []
    if lower < rest:
        starts += [heaviest + 1 + start for start in [0, *_class_starts(above, rest - lower)]]
    return starts


def _fit_groups(gains: np.ndarray, progress: np.ndarray, settings: BinnerSettings) -> ProgressGroups:
    distinct = np.unique(progress)
    if settings.stage == "views" or len(distinct) <= settings.stage_groups:
        edges = (distinct[1:] + distinct[:-1]) / 2  # so a value that was never seen joins the nearest
    else:
        edges = class_edges(progress, settings.stage_groups)[0]
    _, means, stds = _moments(gains, np.searchsorted(edges, progress, side="right"))
    return ProgressGroups(edges=edges.tolist(), means=means.tolist(), stds=np.maximum(stds, STD_FLOOR).tolist())


def _moments(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.bincount(groups)
    means = np.bincount(groups, values) / counts
    return counts, means, np.sqrt(np.bincount(groups, (values - means[groups]) ** 2) / counts)
