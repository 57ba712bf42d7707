"""Fixtures for the tests of tables."""

import pytest

from .helpers import (
    FRAME,
    Y,
    fit_model,
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return fit_model(FRAME, Y)
