"""Pure functions from each model file version to the next. No other module knows an old format.

Each takes and returns (metadata, tensors), and modifies neither argument.
"""

import json
import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.terms import hash_terms

type Metadata = dict[str, Any]
type Tensors = dict[str, NDArray[Any]]
type Contents = tuple[Metadata, Tensors]


def migrate_contents(metadata: Metadata, tensors: Tensors, version: int) -> Contents:
    for migration in MIGRATIONS[max(version, 1) - 1 :]:
        metadata, tensors = migration(metadata, tensors)
    return metadata, tensors


def _select_keys(mapping: Metadata, *keys: str) -> Metadata:
    return {key: mapping[key] for key in keys if key in mapping}


def _drop_keys(mapping: Metadata, *keys: str) -> Metadata:
    return {key: value for key, value in mapping.items() if key not in keys}


def _rename_keys(mapping: Metadata, **new_names: str) -> Metadata:
    return {new_names.get(key, key): value for key, value in mapping.items()}


def _migrate_1_to_2(metadata: Metadata, tensors: Tensors) -> Contents:
    return metadata | {"schema": metadata["schema"] | {"decimal": None}}, tensors


def _migrate_2_to_3(metadata: Metadata, tensors: Tensors) -> Contents:
    new_metadata = {
        "exclusive": metadata["label_limits"] is None,
        "numbered_tags": False,
        "signed": False,
        "label_counts": None,
        "evidence": 1e9,
        "link": metadata["link"] or metadata["activations"][1],
    }
    new_tensors = {  # scaled values had no limit, and quantile curves had constant tails
        "scaler.table": np.pad(tensors["scaler.table"], [(0, 1), (0, 0)], constant_values=np.inf),
        "scaler.curves": np.pad(tensors["scaler.curves"], [(0, 0), (0, 2)]),
        "streaks": np.zeros((4, 0)),
    }
    return metadata | new_metadata, _rename_keys(tensors, emphasis="class_weight") | new_tensors


def _migrate_3_to_4(metadata: Metadata, tensors: Tensors) -> Contents:
    recipe = {"hidden_bias": 0.0, "final_share": 0.0, "restore_best_weights": True}
    schema = {"header": True, "ontology": None}
    return metadata | {
        "recipe": metadata["recipe"] | recipe,
        "schema": metadata["schema"] | schema,
    }, tensors


def _migrate_4_to_5(metadata: Metadata, tensors: Tensors) -> Contents:
    return metadata, tensors | {"untrained": np.zeros(0, np.int64)}


# A pattern for the start of a tensor's name in version 5, and its replacement.
_VERSION_6_NAMES = {
    r"network\.columns": "scorers.network.columns",
    r"network\.": "scorers.network.layers.",
    r"learner\.": "scorers.network.state.",
    r"(scaler|basis)\.": r"scorers.network.\1.",
    r"streaks": "scorers.network.nonzero_runs",
    r"direct\.factors": "scorers.sparse_linear.feature_weights",
    r"direct\.weights": "scorers.sparse_linear.coef",
    r"direct\.squares": "scorers.sparse_linear.sum_squared_gradients",
    r"direct\.": "scorers.sparse_linear.",
    r"calibration\.slopes\.0": "stages.calibration.slopes.network",
    r"calibration\.slopes\.1": "stages.calibration.slopes.sparse_linear",
    r"calibration\.": "stages.calibration.",
    r"hierarchy": "stages.hierarchy.edges",
    r"decision\.cuts": "stages.thresholds.values",
    r"decision\.seen": "stages.thresholds.is_predictable",
    r"decision\.": "stages.thresholds.",
    r"recent\.": "stages.thresholds.score_buffer.",
    r"class_weight": "checkpoint.class_weight",
    r"untrained": "checkpoint.untrained_labels",
}
_VERSION_5_KNOTS = {"network": [-6, -3, 0], "sparse_linear": [0, 0.06, 0.15, 0.3, 0.6, 1.2]}


def _rename_tensor(name: str) -> str:
    for pattern, replacement in _VERSION_6_NAMES.items():
        if re.match(pattern, name):
            return re.sub(pattern, replacement, name, count=1)
    return name


def _migrate_5_to_6(metadata: Metadata, tensors: Tensors) -> Contents:
    """Give each scorer and stage a section, and store the calibration's knots."""
    scorers: Metadata = {}
    if metadata.get("networks"):
        network = _select_keys(
            metadata, "networks", "sizes", "activations", "storage", "sigma", "members"
        )
        scorers["network"] = _rename_keys(network, networks="n_networks")
    if "direct.weights" in tensors:
        scorers["sparse_linear"] = metadata.get("direct", {})

    stages: Metadata = {}
    new_tensors = {_rename_tensor(name): tensor for name, tensor in tensors.items()}
    new_tensors["hierarchy"] = np.array(metadata["schema"]["hierarchy"], np.int64).reshape(-1, 2)
    if "calibration.offsets" in tensors:
        stages["calibration"] = {}
        for name in scorers:
            new_tensors[f"stages.calibration.knots.{name}"] = np.array(_VERSION_5_KNOTS[name], "f")
    if len(tensors["hierarchy"]):
        stages["hierarchy"] = {}
    if not metadata["exclusive"]:
        min_labels, max_labels = metadata["label_limits"]
        stages["thresholds"] = {
            "min_labels": min_labels,
            "max_labels": max_labels,
            "positive_count": metadata["evidence"],
            "rule_key": None,
        }

    new_metadata = _select_keys(
        metadata,
        *("estimator", "parameters", "link", "classes", "exclusive", "numbered_tags", "signed"),
        *("label_names", "feature_names", "vectorizer"),
    ) | {
        "n_training_rows": metadata["label_counts"],
        "schema": _drop_keys(metadata["schema"], "label_names", "hierarchy"),
        "label_descriptions": {},
        "scorers": scorers,
        "stages": stages,
    }
    if "recipe" in metadata:
        new_metadata["checkpoint"] = {
            "recipe": _rename_keys(metadata["recipe"], final_share="final_epoch_fraction"),
            "auto_settings": [
                name for name, value in metadata["parameters"].items() if value == "auto"
            ],
            "profile": _rename_keys(
                metadata["profile"],
                rows="n_rows",
                features="n_features",
                labels="n_labels",
                entries="mean_row_nonzeros",
            ),
            "weight_unit": metadata["weight_unit"],
        }
    if "sparse_linear" in scorers and "recipe" in metadata:  # a proxy for the features' counts
        counts = new_tensors["scorers.sparse_linear.counts"][:-1].astype(np.float32)
        new_tensors["scorers.sparse_linear.feature_counts"] = counts * counts / 4
    if "recipe" in metadata:
        new_tensors["checkpoint.fingerprints"] = np.zeros(0, np.uint32)
    new_tensors = _hash_vocabularies(new_tensors, metadata["label_counts"])
    return _replace_vectorizer(new_metadata, new_tensors)


def _replace_vectorizer(metadata: Metadata, tensors: Tensors) -> Contents:
    """Describe the original columns in the schema, which replaces version 5's vectorizer."""
    schema, names = metadata["schema"], metadata["feature_names"]
    numeric, categorical, text = metadata.get("vectorizer", ([], [], []))
    file_keys = "categories", "tag_column", "id_column", "group_column", "decimal"
    is_file = any(schema[key] for key in file_keys)
    schema = schema | {"allows_extra_columns": is_file and schema["header"]}
    if schema["categories"]:  # from a file, whose one-hot columns counted as input columns
        indices = {f"{column}": schema["features"].index(names[column]) for column in text}
        names = schema["features"]
        schema |= {"n_features": len(names)}
        tensors = {
            re.sub(r"(?<=^vocabulary\.)\d+", lambda match: str(indices[match[0]]), name): tensor
            for name, tensor in tensors.items()
        }
    elif "vectorizer" in metadata:  # whose features were ordered by type
        columns = names or schema["features"]
        categories = {
            columns[column]: json.loads(zlib.decompress(tensors[f"categories.{column}"]))
            for column in categorical
        }
        schema |= {
            "features": [columns[column] for column in (*numeric, *categorical, *text)],
            "categories": categories,
            "text": [columns[column] for column in text],
        }
        tensors = _drop_keys(tensors, *(f"categories.{column}" for column in categorical))
        tensors = _impute_zeros(tensors, len(numeric), sum(map(len, categories.values())))
    return _drop_keys(metadata, "vectorizer") | {"schema": schema, "feature_names": names}, tensors


def _hash_vocabularies(tensors: Tensors, n_rows: int | None) -> Tensors:
    """Replace the terms with their hashes, and recover the document counts from the weights."""
    tensors = dict(tensors)
    for name in [name.removesuffix(".terms") for name in tensors if name.endswith(".terms")]:
        terms = list(map(str, json.loads(zlib.decompress(tensors.pop(f"{name}.terms")))))
        tensors[f"{name}.hashes"] = hash_terms(terms)
        weights = tensors[f"{name}.weights"].astype(np.float64)
        type_weights = [0.6 if term.endswith("-") else 1 for term in terms]
        idf = weights / np.pad(type_weights, (0, len(weights) - len(terms)), constant_values=0.7)
        total = n_rows or 1
        counts = np.clip(np.rint((1 + total) * np.exp(1 - idf) - 1), 0, total)
        tensors[f"{name}.document_counts"] = np.append(counts, total)
    return tensors


def _impute_zeros(tensors: Tensors, start: int, count: int) -> Tensors:
    """In a frame, a missing category was zeros. The sparse linear model reads NaN as 0 already."""
    if (name := "scorers.network.scaler.table") not in tensors:
        return tensors
    table = tensors[name].copy()
    features = tensors.get("scorers.network.columns", np.arange(table.shape[1]))
    table[2, (features >= start) & (features < start + count)] = 0  # the imputed values
    return tensors | {name: table}


MIGRATIONS = _migrate_1_to_2, _migrate_2_to_3, _migrate_3_to_4, _migrate_4_to_5, _migrate_5_to_6
VERSION = len(MIGRATIONS) + 1
