"""The encoder in a model file. The schema defines all of it but the vocabularies."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ...io.archive import Archive, require
from ..dataset import Schema
from .encoder import FeatureEncoder


def save_encoder(encoder: FeatureEncoder, archive: Archive) -> None:
    for column in encoder.text_columns:
        column.vocabulary.save(archive, f"vocabulary.{column.index}")


def load_encoder(
    archive: Archive, schema: Schema, input_names: list[str] | None
) -> FeatureEncoder | None:
    """`input_names` may be in another order than `schema.features`, which orders the features."""
    _check_column_types(schema)
    if not schema.needs_encoding:
        return None
    features = schema.features or []
    require(input_names or schema.text == features, "feature_names must not be null")
    index_by_name = {name: index for index, name in enumerate(input_names or features)}
    require(
        sorted(index_by_name) == sorted(features) == sorted(input_names or features)
        and len(features) == schema.n_features,
        f"feature_names and schema.features must list each of {schema.n_features} columns once",
    )
    vocabularies = {}
    for name in schema.text:
        from ..text.vocabulary import Vocabulary  # regex is slow to import

        vocabularies[name] = Vocabulary.load(archive, f"vocabulary.{index_by_name[name]}")
    indices = [index_by_name[name] for name in features]
    return FeatureEncoder.from_schema(schema, indices, vocabularies)


def _check_column_types(schema: Schema) -> None:
    require(
        isinstance(schema.categories, dict) and isinstance(schema.dates, dict),
        "schema.categories and schema.dates must be objects",
    )
    names = [*schema.categories, *schema.dates, *schema.durations, *schema.text]
    require(
        len(set(names).intersection(schema.features or ())) == len(names),
        "schema.categories, dates, durations and text must name distinct feature columns",
    )
    for name, categories in schema.categories.items():
        is_valid = categories == list(dict.fromkeys(map(str, categories)))
        require(is_valid, f"schema.categories[{name!r}] must be a list of unique strings")
    for name, zone in schema.dates.items():
        if not re.fullmatch(r"UTC|[-+]\d\d:?\d\d", zone):
            try:
                ZoneInfo(zone)
            except ZoneInfoNotFoundError:
                raise ValueError(f"schema.dates[{name!r}] is an unknown zone: {zone!r}") from None
