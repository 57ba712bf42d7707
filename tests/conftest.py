import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import fastmll
from fastmll import parallel
from fastmll.cli import main
from fastmll.data.fingerprints import SeenRows
from fastmll.data.text.encoder import TextEncoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Idle BLAS threads spin, and would take the cores of the other test workers."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker is left waiting for them at the end."""
    items.sort(key=lambda item: item.path.name != "test_cpu_targets.py")


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    """`random_state=None` draws from the global generator, so each fixture and test seeds it."""
    np.random.seed(0)  # noqa: NPY002


pytest_runtest_call = pytest_fixture_setup


@pytest.fixture(scope="session")
def yeast():
    return fastmll.datasets.load_yeast()


@pytest.fixture(scope="session")
def public_data():
    """The directory of public data sets that docs/benchmarks.md describes."""
    directory = os.environ.get("FASTMLL_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("FASTMLL_DATA names no directory of public data sets")
    return Path(directory)


@pytest.fixture(scope="session")
def public_encoder():
    """The name of a small Model2Vec model, which is then in the Hugging Face cache."""
    try:
        TextEncoder.from_pretrained(name := "minishlab/potion-base-8M")
    except ValueError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    return name


@pytest.fixture(scope="session")
def onnxruntime():
    return pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for this Python")


@pytest.fixture
def many_threads(monkeypatch):
    """Allow worker groups of up to four threads on any machine, for any network."""
    monkeypatch.setattr(parallel, "count_usable_cores", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("fastmll.scorers.network.training.drivers.THREAD_FLOPS", 1e-3)
    monkeypatch.setattr(
        "fastmll.scorers.network.training.worker_group.Contention.limit_threads",
        lambda _, count: count,
    )


@pytest.fixture
def weight_only_updates(monkeypatch):
    """`partial_fit` trains the weights for one epoch, and keeps the features and the calibration."""
    monkeypatch.setattr("fastmll.estimators.base.grow_features", lambda *_: None)
    monkeypatch.setattr(SeenRows, "mask_seen", lambda _, rows: np.ones(len(rows), bool))


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return the parsed output of --json, or else the output, or the error message."""
    monkeypatch.chdir(tmp_path)

    def run_cli(command_line, expected_code=0):
        exit_code = 0
        try:
            main(command_line.split())
        except SystemExit as exit:
            exit_code = exit.code
        stdout, stderr = capsys.readouterr()
        assert exit_code == expected_code, stderr
        return (
            stderr if expected_code else json.loads(stdout) if "--json" in command_line else stdout
        )

    return run_cli
