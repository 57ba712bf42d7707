"""A model's parts, the loop that takes batches of rows through them on all cores, and its file."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.features import Features
from ..data.matrices import make_slices
from ..data.signature import Signature
from ..data.targets import LabelCounts
from ..io.archive import Archive, require
from ..losses.links import LINKS, Link
from ..parallel import parallel_map, resolve_n_jobs
from ..scorers import SCORERS, Scorer
from ..scorers.base import InputCache
from ..stages import STAGES, Stage
from ..stages.base import Scores
from ..stages.calibration import Calibration
from ..stages.hierarchy import Hierarchy
from ..stages.stacker import Stacker
from ..stages.thresholds import Thresholds
from ..training.config import Checkpoint
from .batch import Batch
from .normalizer import SoftmaxNormalizer

BATCH_ELEMENTS = 1 << 18  # of a batch's inputs and outputs, which then stay in cache
BATCH_FLOPS = 1 << 25  # under a millisecond, and worth a thread
MIN_BATCH_ROWS = 8
LARGE_BATCH_ROWS = 512  # over which large weights are amortized; also the rows of a top-k batch
STACKED_BATCH_ROWS = 128  # whose pairs' features stay in cache
MAX_DENSE_STACKED_LABELS = 256
PENDING_BATCHES = 16  # for each core, whose results are held at one time


@dataclass(frozen=True)
class Model:
    signature: Signature
    link: Link
    counts: LabelCounts | None  # of the training rows, if known
    scorers: dict[str, Scorer]
    stages: dict[str, Stage] = field(default_factory=dict)  # in order of position
    checkpoint: Checkpoint | None = None  # None if the model can only predict

    @property
    def n_labels(self) -> int:
        return self.signature.n_labels

    @property
    def n_members(self) -> int:
        return max(scorer.n_members for scorer in self.scorers.values())

    @property
    def n_hidden_units(self) -> int:
        return sum(scorer.n_hidden_units for scorer in self.scorers.values())

    @property
    def primary_scorer(self) -> Scorer:
        return next(iter(self.scorers.values()))

    @cached_property
    def top_k_scorer(self) -> Scorer | None:
        """The only scorer, if it can find a row's top labels without scoring the others."""
        is_capable = len(self.scorers) == 1 and self.primary_scorer.supports_top_k
        return self.primary_scorer if is_capable else None

    @cached_property
    def supports_sparse_top_k(self) -> bool:
        return bool(self.top_k_scorer) and all(s.preserves_order for s in self.stages.values())

    @cached_property
    def prefers_sparse_top_k(self) -> bool:
        """Under few labels, a stacker's candidates cost more than all the other scores."""
        has_few_labels = self.stacker and self.n_labels <= MAX_DENSE_STACKED_LABELS
        return self.supports_sparse_top_k and not has_few_labels

    @cached_property
    def softmax_normalizer(self) -> SoftmaxNormalizer | None:
        return SoftmaxNormalizer.from_model(self)

    @cached_property
    def stacker(self) -> Stacker | None:
        return self.get_stage(Stacker)

    @cached_property
    def thresholds(self) -> Thresholds | None:
        """None if each row has one class."""
        return self.get_stage(Thresholds)

    @cached_property
    def hierarchy(self) -> Hierarchy | None:
        return self.get_stage(Hierarchy)

    def get_stage[Kind: Stage](self, stage_class: type[Kind]) -> Kind | None:
        return cast("Kind | None", self.stages.get(stage_class.name))

    def with_stage(self, stage: Stage) -> Self:
        """Add a stage, or replace the one of its name."""
        stages = sorted((self.stages | {stage.name: stage}).values(), key=lambda s: s.position)
        return replace(self, stages={s.name: s for s in stages})

    def map_components(self, function: Callable[[Any], Any], **changes: Any) -> Self:
        """Replace each scorer and stage with the function's result."""
        scorers = {name: function(scorer) for name, scorer in self.scorers.items()}
        stages = {name: function(stage) for name, stage in self.stages.items()}
        return replace(self, scorers=scorers, stages=stages, **changes)

    def drop_training_state(self) -> Self:
        return self.map_components(
            lambda component: component.drop_training_state(), checkpoint=None
        )

    def apply_stages(
        self, scores: Scores[Float32Array], stop: Stage | None = None
    ) -> Scores[Float32Array]:
        """Take the scorers' scores through the stages, or through those before `stop`."""
        for stage in self.stages.values():
            if stage is stop:
                break
            scores = stage.transform(scores)
        return scores

    @cached_property
    def _batch_row_ranges(self) -> list[tuple[int, int]]:
        """The minimum and maximum batch size, for dense and for sparse inputs."""
        ranges = []
        for is_sparse in False, True:
            costs = [
                s.estimate_row_cost(self.signature.n_features, is_sparse)
                for s in self.scorers.values()
            ]
            row_elements = costs[0].input_elements + self.n_labels
            rows = min(BATCH_ELEMENTS // row_elements, BATCH_FLOPS // sum(c.flops for c in costs))
            memory_limit = max(1, 16 * BATCH_ELEMENTS // row_elements)
            low, high = (
                max(min(n, memory_limit), rows // 8 * 8) for n in (MIN_BATCH_ROWS, LARGE_BATCH_ROWS)
            )
            ranges.append((low, high))
        return ranges

    def map_batches[Result](
        self,
        function: Callable[[Batch], Result],
        features: Features,
        n_jobs: int | None = None,
        rows: Int64Array | None = None,
        input_caches: Mapping[str, InputCache | None] = {},
        top_k_only: bool = False,
        pending_batches: int = PENDING_BATCHES,
    ) -> Iterator[Result]:
        """Yield the function's result for each batch of the features, or of their `rows`, in order.

        With `top_k_only`, the function uses only a batch's top k and `predict_sparse`.
        """
        X = features.X
        n_rows = X.shape[0] if rows is None else len(rows)
        batch_rows = LARGE_BATCH_ROWS
        if not (top_k_only and self.supports_sparse_top_k):
            is_sparse = not isinstance(X, np.ndarray) and self.primary_scorer.accepts_sparse(X)
            low, high = self._batch_row_ranges[is_sparse]
            n_batches = 2 << int(math.log2(n_rows / high + 1))  # divisible by most core counts
            batch_rows = min(max(-(-n_rows // n_batches), low), high)
        if self.stacker:
            batch_rows = min(batch_rows, STACKED_BATCH_ROWS)
        slices = make_slices(n_rows, 1, batch_rows)

        def run_batch(row_slice: slice) -> Result:
            batch_indices = row_slice if rows is None else rows[row_slice]
            return function(Batch(self, features, row_slice, batch_indices, input_caches))

        if len(slices) == 1:
            yield run_batch(slices[0])
            return
        n_cores = resolve_n_jobs(n_jobs)
        for start in range(0, len(slices), step := pending_batches * n_cores):
            yield from parallel_map(run_batch, slices[start : start + step], n_cores)

    def collect_batches(
        self,
        function: Callable[[Batch], NDArray[Any]],
        features: Features,
        n_jobs: int | None = None,
    ) -> NDArray[Any]:
        """Return the function's output for all the rows, with no second copy of it."""
        X = features.X
        if X.shape[0] <= self._batch_row_ranges[0][0]:  # without the overhead of a loop
            return function(Batch(self, features, rows := slice(0, X.shape[0]), rows))
        output: dict[int, NDArray[Any]] = {}

        def store_batch(batch: Batch) -> None:
            result = function(batch)
            if len(result) == X.shape[0]:
                output[0] = result
            else:  # the first thread to finish provides the array
                empty = np.empty((0 if output else X.shape[0], *result.shape[1:]), result.dtype)
                output.setdefault(0, empty)[batch.row_slice] = result

        for _ in self.map_batches(store_batch, features, n_jobs, pending_batches=1 << 20):
            pass
        return output[0]

    def save(self, archive: Archive) -> None:
        archive.metadata |= {
            "link": self.link.name,
            "n_training_rows": self.counts and self.counts.n_rows,
        }
        archive["label_counts"] = np.array(self.counts[1:]) if self.counts else None
        self.signature.save(archive)
        for section, components in ("scorers", self.scorers), ("stages", self.stages):
            group = archive.get_section(section)
            for name, component in components.items():
                component.save(group.get_section(name))
        if self.checkpoint and not archive.serving:
            self.checkpoint.save(archive.get_section("checkpoint"))

    @classmethod
    def load(cls, archive: Archive) -> Self:
        link = LINKS[archive.metadata["link"]]
        signature = Signature.load(archive, link.has_probabilities)
        counts = checkpoint = None
        if n_rows := archive.metadata["n_training_rows"]:
            arrays = archive.get_array("label_counts", np.float64, 2, signature.n_labels)
            counts = LabelCounts(int(n_rows), *arrays)
        if not archive.serving:
            checkpoint = Checkpoint.load(archive.get_section("checkpoint"), signature.n_labels)
        group = archive.get_section("scorers")
        scorers = {
            name: SCORERS[name].load(group.get_section(name), signature) for name in group.metadata
        }
        require(scorers, "scorers must not be empty")
        model = cls(signature, link, counts, scorers, {}, checkpoint)
        group = archive.get_section("stages")
        for name in group.metadata:
            model = model.with_stage(STAGES[name].load(group.get_section(name), model))
        require(
            (counts and model.get_stage(Calibration)) or not Calibration.is_required(scorers),
            f"the scorers {list(scorers)} need a calibration and label_counts",
        )
        require(
            bool(model.thresholds) != signature.task.exclusive,
            "stages must include thresholds exactly if the model is multi-label",
        )
        return model
