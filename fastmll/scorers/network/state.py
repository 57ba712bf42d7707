"""What one network needs to resume training: its optimizer's state and its history."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.sampling import fill_uniform
from fastmll_kernels.entry_points import update_average
from fastmll_kernels.layout import AVERAGE, LINE, WEIGHTS, Float32Array, allocate_aligned

from ...data.label_map import UNTRAINED_SCORE, LabelIndexMap
from ...io.archive import Archive, require
from .network import Network, Shape

ARRAY_NAMES = "weights", "first_moment", "second_moment", "average"  # in the kernels' order


def allocate_state_arrays(size: int) -> Float32Array:
    # Pages are committed only for the rows that the optimizer uses. The rows are offset by a
    # quarter of a page, since equal offsets within pages would conflict in the cache sets.
    return allocate_aligned(4, size + (256 - size) % 1024 + LINE)


@dataclass
class OptimizerState:
    shape: Shape
    arrays: Float32Array  # a row for each of ARRAY_NAMES
    seed: int  # with the counts below, this is the whole random state
    epochs: int = 0
    samples: int = 0
    steps: int = 0
    average_mass: float = 0.0  # the divisor that corrects the average for starting at zero

    @classmethod
    def from_seed(cls, shape: Shape, seed: int, output_bias: NDArray[Any] | float = 0) -> Self:
        """Draw Glorot-uniform weights."""
        state = cls(shape, allocate_state_arrays(shape.padded_size), seed)
        layers = shape.unpack_layers(state.arrays[WEIGHTS])
        for layer in layers:
            seed = fill_uniform(layer[:-1], (6 / (sum(layer.shape) - 1)) ** 0.5, seed)
        layers[-1][-1] = output_bias
        return state

    @classmethod
    def from_network(cls, network: Network, seed: int) -> Self:
        arrays = allocate_state_arrays(network.shape.padded_size)
        arrays[WEIGHTS, : network.shape.padded_size] = network.weights
        return cls(network.shape, arrays, seed)

    @classmethod
    def from_contents(
        cls, shape: Shape, rows: Mapping[int, Sequence[NDArray[Any]]], scalars: Sequence[Any]
    ) -> Self:
        arrays = allocate_state_arrays(shape.padded_size)
        for row, layers in rows.items():
            shape.pack_layers(layers, arrays[row])
        return cls(shape, arrays, *scalars)

    def get_contents(self) -> tuple[Shape, dict[int, list[Float32Array]], list[Any]]:
        """Return the shape, the layers of each row in use, and the scalar fields."""
        rows = {
            row: self.shape.unpack_layers(values)
            for row, values in enumerate(self.arrays)
            if row == WEIGHTS or values.any()
        }
        scalars = [self.seed, self.epochs, self.samples, self.steps, self.average_mass]
        return self.shape, rows, scalars

    def __reduce__(self) -> tuple[Any, ...]:
        return OptimizerState.from_contents, self.get_contents()

    def copy(self) -> OptimizerState:
        return OptimizerState.from_contents(*self.get_contents())

    def get_network(self, snapshot: bool = False) -> Network:
        """Return the network that predicts: the averaged weights, if there are any."""
        size = self.shape.padded_size
        if not self.average_mass and not snapshot:
            return Network(self.shape, self.arrays[WEIGHTS, :size])
        source = self.arrays[AVERAGE if self.average_mass else WEIGHTS, :size]
        copy = allocate_aligned(size, allocate=np.empty)
        return Network(self.shape, np.multiply(source, 1 / (self.average_mass or 1), out=copy))

    def update_average(self, rate: float) -> None:
        update_average(self.arrays[AVERAGE], self.arrays[WEIGHTS], rate)
        self.average_mass += rate * (1 - self.average_mass)

    def start_average(self) -> None:
        """Make the network that predicts the whole moving average so far."""
        self.arrays[AVERAGE, : self.shape.padded_size] = self.get_network().weights
        self.average_mass = 1.0

    def restart_from(self, network: Network) -> OptimizerState:
        """Return a state with these weights and zero moments."""
        state = OptimizerState.from_network(network, self.seed)
        return replace(state, epochs=self.epochs, samples=self.samples)


@dataclass
class NetworkTrainingState:
    """One member of an ensemble."""

    optimizer: OptimizerState
    network: Network
    losses: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # by the validation metric, under early stopping
    is_average: bool = False  # the weights are a moving average, which resumed training extends
    is_stopped: bool = False  # by a callback; not saved

    def map_layers(self, function: Callable[[Any, int], list[NDArray[Any]]]) -> Self:
        """Reshape the layers of the network and of each row of the optimizer's state."""
        _, rows, scalars = self.optimizer.get_contents()
        network = self.network.with_layers(function(self.network.layers, WEIGHTS))
        rows = {row: function(layers, row) for row, layers in rows.items()}
        state = OptimizerState.from_contents(network.shape, rows, scalars)
        return replace(self, optimizer=state, network=network)

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        biases = {WEIGHTS: UNTRAINED_SCORE, AVERAGE: UNTRAINED_SCORE * self.optimizer.average_mass}

        def expand_layers(layers: Sequence[NDArray[Any]], row: int) -> list[NDArray[Any]]:
            output_layer = label_map.expand_label_axis(layers[-1])
            output_layer[-1, label_map.new] = biases.get(row, 0)
            return [*layers[:-1], output_layer]

        return self.map_layers(expand_layers)

    def save(self, archive: Archive, index: int) -> dict[str, Any]:
        """Write the tensors, and return the metadata."""
        _, rows, scalars = self.optimizer.get_contents()
        if not self.optimizer.average_mass:
            del rows[WEIGHTS]  # they equal the network's
        for row, layers in rows.items():
            archive.put_layers(f"state.{index}.{ARRAY_NAMES[row]}", layers)
        history = "losses", "validation", "best_epoch", "is_average"
        return {"counts": scalars} | {name: getattr(self, name) for name in history}

    @classmethod
    def load(cls, archive: Archive, index: int, network: Network) -> Self:
        rows = {WEIGHTS: network.layers}
        for row, name in enumerate(ARRAY_NAMES):
            if f"state.{index}.{name}.0" in archive:
                rows[row] = archive.get_layers(f"state.{index}.{name}", network.shape.sizes)
        metadata = dict(archive.metadata["members"][index])
        *integers, average_mass = scalars = metadata.pop("counts")
        require(
            len(integers) == 4
            and all(isinstance(count, int) and 0 <= count < 2**63 for count in integers)
            and 0 <= average_mass <= 1,
            f"members[{index}].counts must be 4 non-negative integers and a fraction",
        )
        metadata |= {name: list(map(float, metadata[name])) for name in ("losses", "validation")}
        return cls(OptimizerState.from_contents(network.shape, rows, scalars), network, **metadata)
