"""A Dask cluster as the engine of `fastmll.partitioned`, and Dask collections as its source."""

from ..lazy import describe_missing_extra

try:
    from .estimator import DaskClassifier
except ModuleNotFoundError as error:
    raise ImportError(describe_missing_extra("A Dask cluster", "dask")) from error

__all__ = ["DaskClassifier"]
