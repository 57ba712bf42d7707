"""Sampled outputs: a step trains its rows' positive labels and a sample of the others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from fastmll_kernels.cython.entries import swap_columns
from fastmll_kernels.entry_points import rescale_weights
from fastmll_kernels.layout import AVERAGE, WEIGHTS, Float32Array, Int64Array, Samples

from ....losses import to_kernel_targets
from ....parallel import parallel_map
from ....training.config import FitConfig
from ..network import Network
from ..state import OptimizerState, allocate_state_arrays
from .loader import Loader
from .trainer import Trainer


def create_trainer(
    state: OptimizerState, config: FitConfig, loader: Loader, rows: Int64Array, n_cores: int
) -> Trainer:
    if config.recipe.n_sampled_labels:
        return SampledTrainer(state, config, loader, rows, n_cores)
    return Trainer(state, config.recipe, config.make_objective(), loader, rows, n_cores)


class SampledTrainer(Trainer):
    """Trains a narrow copy of the network, whose output columns change every few steps.

    A label that is sampled with probability q has ln q subtracted from its bias meanwhile, so the
    scores stay those of the full loss (Bengio and Senécal, 2008).
    """

    def __init__(
        self,
        state: OptimizerState,
        config: FitConfig,
        loader: Loader,
        rows: Int64Array,
        n_cores: int,
    ) -> None:
        self._full_state = state
        self._class_weight = config.class_weight
        n_sampled = config.recipe.n_sampled_labels
        shape = state.shape.with_sizes((*state.shape.sizes[:-1], n_sampled), state.shape.output)
        arrays = allocate_state_arrays(shape.padded_size)
        self._output_start = int(shape.layers["start"][-1])
        arrays[:AVERAGE, : self._output_start] = state.arrays[:AVERAGE, : self._output_start]
        narrow_state = replace(state, shape=shape, arrays=arrays, average_mass=0)
        objective = replace(config, class_weight=np.ones(n_sampled)).make_objective()
        super().__init__(narrow_state, config.recipe, objective, loader, rows, n_cores)
        self._columns = np.zeros(0, np.int64)
        self._log_probabilities = np.zeros(0, np.float32)
        counts = loader.data.counts
        self._positive_rates = counts.positive / max(counts.n_rows, 1)
        self._proposal = np.sqrt(counts.positive + 1)
        self._proposal /= self._proposal.sum()

    def _sample_labels(self, positives: Int64Array, n_rows: int) -> tuple[Int64Array, Float32Array]:
        """Return the positives and others by √frequency, with their log inclusion probabilities."""
        n_sampled = self.recipe.n_sampled_labels
        rng = np.random.default_rng([self.state.seed, self.state.samples])
        keys = rng.standard_exponential(len(self._proposal)) / self._proposal
        keys[positives] = 0
        order = np.argpartition(keys, n_sampled)
        columns = np.sort(order[:n_sampled])
        expected = (
            keys[order[n_sampled]] * self._proposal[columns]
            + n_rows * self._positive_rates[columns]
        )
        return columns, np.log(-np.expm1(-expected - 1e-12)).astype(np.float32)

    def _swap_labels(self, columns: Int64Array, log_probabilities: Float32Array) -> None:
        is_first_layer = len(self.state.shape.layers) == 1
        if is_first_layer:
            self.driver.flush()
        scale = self.driver.scale

        def swap_row(row: int) -> None:
            full, narrow = (
                s.shape.unpack_layers(s.arrays[row])[-1] for s in (self._full_state, self.state)
            )
            if row != WEIGHTS:
                swap_columns(full, narrow, self._columns, columns)
                return
            stored = self.state.arrays[WEIGHTS, self._output_start :]
            if scale != 1:
                rescale_weights(stored, scale)
            narrow[-1, : len(self._columns)] += self._log_probabilities
            swap_columns(full, narrow, self._columns, columns)
            narrow[-1, : len(columns)] -= log_probabilities
            if scale != 1:
                rescale_weights(stored, 1 / scale)

        parallel_map(swap_row, self.driver.state_rows, self.n_threads)
        self._columns, self._log_probabilities = columns, log_probabilities
        self.driver.objective.class_weight[: len(columns)] = self._class_weight[columns]
        if is_first_layer:
            self.driver.first_layer.scatter_weights()

    def _iterate_chunks(self, orders: Int64Array) -> Iterator[tuple[Samples, Int64Array]]:
        data, step_rows = self.loader.data, self.driver.step_rows
        order = orders.ravel()
        max_rows = int(self.recipe.n_sampled_labels / 3 / max(self._positive_rates.sum(), 1))
        length = max(1, min(max_rows, self.call_rows) // step_rows) * step_rows
        for start in range(0, len(order), length):
            rows = order[start : start + length]
            labels = data.labels[rows]
            self._swap_labels(*self._sample_labels(labels.indices[labels.data > 0], len(rows)))
            targets = to_kernel_targets(sparse.csr_array(labels[:, self._columns]))
            samples = Samples(self.loader.get_inputs(rows), targets, data.weights[rows])
            yield samples, np.arange(len(rows))[None]

    def run_epochs(self, max_epochs: int) -> list[float]:
        return super().run_epochs(1)

    def _write_back(self) -> None:
        """Update the full state, which leaves the narrow one with no columns."""
        self._swap_labels(self._columns[:0], self._log_probabilities[:0])
        full, narrow = self._full_state, self.state
        full.arrays[:AVERAGE, : self._output_start] = narrow.arrays[:AVERAGE, : self._output_start]
        full.epochs, full.samples, full.steps = narrow.epochs, narrow.samples, narrow.steps

    def _count_averaged_weights(self) -> int:
        return self._full_state.shape.padded_size

    def _update_average(self, rate: float) -> None:
        sample = self._columns, self._log_probabilities
        self._write_back()
        self._full_state.update_average(rate)
        self._swap_labels(*sample)

    def get_network(self, snapshot: bool = False) -> Network:
        self._end_round(with_moments=True)
        self._write_back()
        return self._full_state.get_network(snapshot)
