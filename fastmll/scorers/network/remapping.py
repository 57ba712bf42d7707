"""Moving the networks' inputs when the vocabulary or the categories change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.feature_map import NEW, FeatureIndexMap
from .binner import Binner
from .network import Network
from .scaler import FACTOR, LIMIT, Scaler
from .scorer import NetworkScorer
from .transform import Transform


def remap_scorer(scorer: NetworkScorer, feature_map: FeatureIndexMap) -> NetworkScorer:
    if scorer.columns is not None:  # then the map is among those features
        ranks = np.full(max(feature_map.origins.max(), scorer.columns.max()) + 2, NEW)
        ranks[scorer.columns] = np.arange(len(scorer.columns))
        n_non_text = feature_map.signature.layout.n_features
        is_taken = feature_map.fill_by_column(ranks >= 0)
        is_taken[:n_non_text] |= isinstance(scorer.transform, Binner)
        scorer = replace(scorer, columns=np.flatnonzero(is_taken))
        feature_map = feature_map._replace(origins=ranks[feature_map.origins[is_taken]])
    transform = scorer.transform
    if isinstance(transform, Binner):
        return replace(scorer, transform=transform.with_layout(feature_map.signature.layout))
    if np.array_equal(feature_map.origins, np.arange(transform.scaler.n_features)):
        return scorer

    def remap_layers(layers: Sequence[NDArray[Any]], _: int = 0) -> list[NDArray[Any]]:
        return [np.vstack([feature_map.take_features(layers[0]), layers[0][-1]]), *layers[1:]]

    runs = scorer.nonzero_runs.copy()
    runs[0] = feature_map.find_new_indices(runs[0].astype(int))
    scaler = _remap_scaler(transform.scaler, feature_map)
    scorer = replace(scorer, nonzero_runs=runs[:, runs[0] != NEW])
    if basis := transform.basis:
        layer = Network.from_layers(remap_layers(basis.layer.layers))
        return replace(scorer, transform=Transform(scaler, replace(basis, layer=layer)))
    states = [state.map_layers(remap_layers) for state in scorer.states]
    networks = [state.network for state in states] or [
        network.with_layers(remap_layers(network.layers)) for network in scorer.networks
    ]
    return replace(scorer, transform=Transform(scaler), networks=networks, states=states)


def _remap_scaler(scaler: Scaler, feature_map: FeatureIndexMap) -> Scaler:
    """A new feature counts as constant so far, or is unscaled like the others."""
    is_unscaled = scaler.storage == "any"
    fill = np.zeros(len(scaler.table))
    fill[[FACTOR, LIMIT]] = is_unscaled, np.inf if is_unscaled else 1
    table = np.ascontiguousarray(feature_map.take_features(scaler.table.T, fill).T)
    curves = scaler.curves.copy()
    curves[:, 0] = feature_map.find_new_indices(curves[:, 0].astype(int))
    return Scaler(table, curves[curves[:, 0] != NEW], scaler.storage)
