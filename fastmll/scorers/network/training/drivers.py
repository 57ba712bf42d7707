"""The two epoch kernels, each with the scratch buffers and the lazy state that it needs.

Here and in the trainer, a flop is one multiply-add.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels import layout, workspace
from fastmll_kernels.entry_points import (
    flush_lazy_updates,
    rescale_weights,
    train_mini_batch,
    train_per_sample,
)
from fastmll_kernels.layout import (
    EMPTY_DENSE,
    LINE,
    WEIGHTS,
    CSRArrays,
    Dropout,
    Float32Array,
    Objective,
    Optimizer,
    Samples,
    Schedule,
    ThreadContext,
    allocate_aligned,
    allocate_csr,
    compute_stride,
)
from fastmll_kernels.target import LANES, round_up_to_vectors
from fastmll_kernels.workspace import (
    BUFFER_ELEMENTS,
    DELTA_BLOCK,
    EMPTY_INDEX_BUFFER,
    IDLE_BASE,
    PREFETCH_COLUMNS,
    PREFETCH_ROWS,
    LazyMomentumState,
    allocate_index_buffer,
    allocate_sparse_deltas,
)

from ....training.config import Recipe
from ..state import OptimizerState
from .gates import compute_gate_penalties
from .loader import Loader
from .partition import FirstLayerShards, partition_units, separate_first_units
from .worker_group import CALL_FLOPS

SOLVERS = {"sgd": layout.SGD, "adam": layout.ADAM}
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
MIN_RETAINED_UNITS = 64  # dropout masks of whole cache lines are too coarse for a narrower layer
THREAD_FLOPS = 450_000  # between barriers, that make one more thread profitable
THREAD_START_STEPS = 40  # starting a thread takes as long as this many such steps
UPDATE_FLOPS = 24  # the cost of the optimizer's step on one weight
EMBEDDING_FLOPS = 16  # the cost of looking up one channel
MAX_STEP_BLOCKS = 64  # of per-sample SGD, between which its pipeline stays full
ROW_LATENCY_FLOPS = 6000  # of one row's pass through the upper layers and the loss
MIN_PIPELINE_FLOPS = 40_000  # in a block, that a second thread can take from the first
MIN_ZERO_SKIPPING_FLOPS = 300_000  # in a step
ROW_FLOPS = 2000  # the fixed cost of a row
MIN_SCALE = 1e-7  # a last step can go below this, and the stored weights still fit float32


def is_per_sample(recipe: Recipe) -> bool:
    is_plain_sgd = recipe.solver == "sgd" and not recipe.momentum
    return is_plain_sgd and recipe.batch_size == 1 and not recipe.embeds_columns


class StepCost(NamedTuple):
    step_rows: int  # after which the weights are up to date
    batch_rows: int  # that are gathered together
    parallel_flops: float  # that threads can divide between two barriers
    row_flops: float


class Driver(ABC):
    """Runs one state's kernel. `max_threads` is the fastest count, given enough cores."""

    def __init__(
        self,
        state: OptimizerState,
        recipe: Recipe,
        objective: Objective,
        loader: Loader,
        n_rows: int,
        n_cores: int,
    ) -> None:
        self.state, self.objective = state, objective
        self.scale = 1.0  # the pending weight decay: true weights = scale × stored weights
        self.shape = state.shape.with_output(recipe.loss.activation)
        self.is_sparse, self.n_inputs = loader.is_sparse, loader.n_inputs
        rate = float(recipe.learning_rate_init)
        beta_1 = BETA_1 if recipe.solver == "adam" else float(recipe.momentum)
        shrink = float(1 - rate * recipe.weight_decay)
        self.optimizer = Optimizer(SOLVERS[recipe.solver], rate, shrink, beta_1, BETA_2, EPSILON)
        self.state_rows = np.flatnonzero([True, beta_1, recipe.solver == "adam"]).tolist()
        self.dropout = Dropout(float(recipe.dropout[0]), float(recipe.dropout[1]), state.seed)
        self.delta_threshold = recipe.delta_threshold
        self.gate_penalties = compute_gate_penalties(state, recipe)
        # For each hidden layer, whether all the rows of a batch drop the same units.
        self.has_batch_mask = [False] * self.shape.is_embedded + [
            not is_per_sample(recipe) and 0 < self.dropout.hidden <= 1 - MIN_RETAINED_UNITS / units
            for units in recipe.hidden_layer_sizes
        ]

        retained = np.where([False, *self.has_batch_mask, False], 1 - self.dropout.hidden, 1)
        widths = (retained * self.shape.sizes).tolist()
        first_weights = loader.mean_row_length * round_up_to_vectors(int(widths[1]))
        if self.shape.is_embedded:
            first_weights = EMBEDDING_FLOPS * widths[1]
        upper_weights = sum((below + 1) * above for below, above in pairwise(widths[1:]))
        cost = self._estimate_cost(recipe, first_weights, upper_weights)
        self.step_rows = cost.step_rows
        self.row_flops = cost.row_flops + ROW_FLOPS
        self.batch_rows = cost.batch_rows
        self.max_entries = loader.get_max_entries(self.batch_rows)
        n_vectors = -(-max(self.shape.sizes[1:-1] or self.shape.sizes[1:]) // LANES)
        flops = min(
            cost.parallel_flops, cost.row_flops * n_rows * recipe.max_iter / THREAD_START_STEPS
        )
        self.max_threads = max(1, min(n_vectors, int(flops / THREAD_FLOPS)))
        self._allocate_threads(min(n_cores, self.max_threads))

    @abstractmethod
    def _estimate_cost(self, recipe: Recipe, first: float, upper: float) -> StepCost:
        """From the number of weights that a row visits in the first and in the upper layers."""

    def _get_thread_loads(self, n_threads: int) -> list[int]:
        """Return each thread's relative number of units."""
        return [1] * n_threads

    def _allocate_threads(self, n_threads: int) -> None:
        """Give each thread its units and its scratch buffers."""
        self.ranges = partition_units(
            self.state.shape, self._get_thread_loads(n_threads), self.has_batch_mask
        )
        self.first_layer = FirstLayerShards(self.state, self.ranges, self.state_rows)

    def resize_threads(self, n_threads: int) -> None:
        """Continue on another number of threads, with bitwise identical results."""
        self.first_layer.gather_weights()
        self._allocate_threads(n_threads)

    def _allocate_batch(
        self, n_dense_batches: int = 1
    ) -> tuple[Float32Array, CSRArrays, Float32Array]:
        """Return one thread's buffers for a batch's dense inputs, sparse inputs and targets."""
        rows = self.batch_rows
        return (
            EMPTY_DENSE
            if self.is_sparse
            else allocate_aligned(n_dense_batches * rows, compute_stride(self.n_inputs)),
            allocate_csr(rows, self.max_entries),
            allocate_aligned(rows, len(self.objective.class_weight)),
        )

    def count_steps_to_min_scale(self) -> float:
        """From a scale of 1."""
        return -math.log(MIN_SCALE) / (1e-30 - math.log(self.optimizer.shrink))

    @abstractmethod
    def count_steps(self, schedule: Schedule) -> int:
        """Those of the optimizer."""

    @abstractmethod
    def run(self, samples: Samples, schedule: Schedule, thread: ThreadContext) -> float:
        """Make one thread's kernel call. Thread 0 returns the new scale."""

    def flush(self, with_moments: bool = True) -> bool:
        """Write the true weights to the state, and return whether they are finite."""
        scale, self.scale = self.scale, 1.0
        self.first_layer.gather_weights(with_moments)
        self.first_layer.rescale_weights(scale)
        return rescale_weights(self.state.arrays[WEIGHTS], scale)


class PerSampleDriver(Driver):
    def _estimate_cost(self, recipe: Recipe, first: float, upper: float) -> StepCost:
        # Larger blocks reuse each loaded weight more often, but their Gram matrix costs more.
        rows = max(LANES, 8 if first < 2**13 else 16 if first < 2**17 else 32)
        # A step must end before the scale reaches MIN_SCALE, or the average needs a sample.
        max_rows = min(self.count_steps_to_min_scale(), 1 / (4 * recipe.averaging + 1e-30))
        max_rows = min(max_rows, CALL_FLOPS / (2 * first + 8 * upper))  # a call has whole steps
        step_rows = rows * int(np.clip(max_rows // rows, 1, MAX_STEP_BLOCKS))
        self._serial_flops = ROW_LATENCY_FLOPS + 8 * upper + 2 * rows * self.shape.sizes[1]
        self._gram_flops, self._first_flops = (2 * rows + 8) * self.n_inputs, 2 * first
        if self.is_sparse:
            return StepCost(step_rows, rows, 0, 2 * first + 8 * upper)
        shared_flops = self._gram_flops + self._first_flops
        n_threads = min(
            1 + shared_flops / self._serial_flops, 1.5 * rows * shared_flops / THREAD_FLOPS
        )
        if rows * shared_flops > MIN_PIPELINE_FLOPS:
            n_threads = max(2, n_threads)
        return StepCost(
            step_rows, rows, n_threads * THREAD_FLOPS, shared_flops + self._serial_flops
        )

    def _get_thread_loads(self, n_threads: int) -> list[int]:
        """Thread 0 also has the upper layers, and the others also have the Gram matrix."""
        n_vectors = -(-self.shape.sizes[1] // LANES)
        mean_flops = (self._serial_flops + self._gram_flops + self._first_flops) / n_threads
        fraction = np.clip((mean_flops - self._serial_flops) / self._first_flops, 0, 1 / n_threads)
        main_vectors = int(fraction * n_vectors + 0.25)
        worker_loads = [n_vectors - main_vectors] * (n_threads - 1)
        return [main_vectors * (n_threads - 1), *worker_loads] if worker_loads else [1]

    def _allocate_threads(self, n_threads: int) -> None:
        super()._allocate_threads(n_threads)
        rows = 2 * self.batch_rows
        units, deltas = (allocate_aligned(rows, self.shape.padded_units) for _ in range(2))
        products, updates = (
            allocate_aligned(rows, self.shape.layers["stride"][0]) for _ in range(2)
        )
        gram = allocate_aligned(rows, rows)
        n_inputs = 0 if self.is_sparse else self.shape.layers["rows"][0]
        self.scratch = [
            workspace.PerSampleScratch(
                units,
                deltas,
                products,
                updates,
                gram,
                *self._allocate_batch(2),
                allocate_aligned(n_inputs, rows),
            )
            for _ in range(n_threads)
        ]

    def count_steps(self, schedule: Schedule) -> int:
        return int(schedule.starts[-1] - schedule.starts[0])

    def run(self, samples: Samples, schedule: Schedule, thread: ThreadContext) -> float:
        return train_per_sample(
            self.shape.architecture,
            self.state.arrays[WEIGHTS],
            self.optimizer,
            self.objective,
            self.dropout,
            samples,
            schedule,
            self.scale,
            self.first_layer.shards[thread.thread],
            self.scratch[thread.thread],
            thread,
        )


class MiniBatchDriver(Driver):
    scratch: Sequence[workspace.MiniBatchScratch] = ()

    def _estimate_cost(self, recipe: Recipe, first: float, upper: float) -> StepCost:
        rows = recipe.batch_size
        updated_weights = first * (rows / 2 if self.is_sparse else 1) + upper
        flops = rows * (2 * first + 3 * upper) + UPDATE_FLOPS * updated_weights
        barriers = max(2, len(self.shape.layers)) / 2  # relative to one hidden layer's
        return StepCost(rows, rows, flops / barriers, flops / rows)

    def _allocate_threads(self, n_threads: int) -> None:
        super()._allocate_threads(n_threads)
        thread_layers, width = separate_first_units(self.shape, n_threads)
        units, deltas = (allocate_aligned(self.step_rows, width) for _ in range(2))
        max_stride = self.shape.layers["stride"].max()
        indices = np.arange(max_stride + PREFETCH_COLUMNS + max_stride // LINE, dtype=np.int32)
        masks = np.array([*self.has_batch_mask, False])
        self.thinned = [
            workspace.ThinnedNetwork(
                layers, masks, np.tile(indices, (len(layers) + 1, 1)), ranges, ranges.copy()
            )
            for layers, ranges in zip(thread_layers, self.ranges, strict=True)
        ]
        is_large = self.step_rows * self.shape.n_weights > MIN_ZERO_SKIPPING_FLOPS
        has_sparse_products = self.delta_threshold > 0 or (self.shape.hidden == "relu" and is_large)
        max_units = max([*self.shape.layers["stride"][:-1], DELTA_BLOCK])
        buffer_rows = 2 * layout.TABLE_ROWS if self.shape.is_embedded else PREFETCH_ROWS
        powers, steps = (
            self.scratch[0].lazy_momentum if self.scratch else self._create_lazy_momentum()
        )
        self.scratch = [
            workspace.MiniBatchScratch(
                units,
                deltas,
                *self._allocate_batch(),
                allocate_aligned(
                    max(BUFFER_ELEMENTS, buffer_rows * self.shape.layers["stride"][0])
                ),
                allocate_index_buffer(self.step_rows, max_units)
                if has_sparse_products
                else EMPTY_INDEX_BUFFER,
                self._allocate_groups(),
                LazyMomentumState(powers, steps.copy()),
                allocate_sparse_deltas(self.delta_threshold, self.step_rows),
                self.gate_penalties[shard.left : shard.right],
            )
            for shard in self.first_layer.shards
        ]

    def _create_lazy_momentum(self) -> LazyMomentumState:
        is_lazy = self.is_sparse and self.optimizer.solver == layout.SGD and self.optimizer.beta_1
        n_inputs, n_digits = (self.shape.sizes[0] + 1, 6) if is_lazy else (0, 0)  # for 2**48 steps
        powers = _compute_idle_powers(self.optimizer, n_digits)
        return LazyMomentumState(powers, np.full(n_inputs, self.state.steps))

    def _allocate_groups(self) -> workspace.FeatureGroups:
        n_inputs = self.shape.sizes[0] + 1
        n_groups = min(self.max_entries, n_inputs) + 1
        features = np.zeros(n_groups + PREFETCH_ROWS) if self.is_sparse else np.arange(n_inputs)
        return workspace.FeatureGroups(
            allocate_csr(n_groups, self.max_entries),
            features.astype(np.int32),
            np.zeros(n_inputs * self.is_sparse, np.int32),
            np.zeros(self.max_entries, np.int32),
        )

    def count_steps(self, schedule: Schedule) -> int:
        return len(schedule.starts) - 1

    def run(self, samples: Samples, schedule: Schedule, thread: ThreadContext) -> float:
        return train_mini_batch(
            self.shape.architecture,
            self.state.arrays,
            self.optimizer,
            self.objective,
            self.dropout,
            samples,
            schedule,
            self.scale,
            self.first_layer.shards[thread.thread],
            self.thinned[thread.thread],
            self.scratch[thread.thread],
            thread,
        )

    def flush(self, with_moments: bool = True) -> bool:
        for shard, scratch in zip(self.first_layer.shards, self.scratch, strict=True):
            if len(scratch.lazy_momentum.powers):
                flush_lazy_updates(shard, scratch.lazy_momentum, self.state.steps, self.scale)
        return super().flush(with_moments)


def _compute_idle_powers(optimizer: Optimizer, n_digits: int) -> NDArray[np.float64]:
    """Powers of an SGD step with zero gradient, as a linear map of (momentum, weight)."""
    table = np.zeros((n_digits, IDLE_BASE, 2, 2))
    step = np.array([[optimizer.beta_1, 0], [-optimizer.rate * optimizer.beta_1, optimizer.shrink]])
    with np.errstate(under="ignore"):
        for digit in range(n_digits):
            powers = np.eye(2)[None]
            while len(powers) < IDLE_BASE:
                powers, step = np.concatenate([powers, powers @ step]), step @ step
            table[digit] = powers
    return table
