import contextlib
import os
import time

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmll
from fastmll import load_model
from fastmll.io import archive
from fastmll.io.archive import Archive
from fastmll.io.atomic import STALE_SECONDS, open_atomic

from ..helpers import assert_peak_memory, get_flat_weights, make_multilabel_data, run_python

X, Y = make_multilabel_data(60, 4, 3)
MODELS = [
    fastmll.BPMLLClassifier(max_iter=3),
    fastmll.MultiLabelClassifier(
        (5, 4), threshold="adaptive", class_weight={1: 2.0}, hierarchy=[(0, 1)], max_labels=2
    ),
    fastmll.SoftmaxClassifier(
        np.array([5]), early_stopping=False, max_iter=3, random_state=np.random.RandomState(0)
    ),
    fastmll.RBFClassifier(threshold="per_label"),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_loaded_model_is_bitwise_identical_in_new_process(model, tmp_path):
    model.fit(X, Y).save(tmp_path / "model")
    np.save(tmp_path / "X.npy", X)
    code = """
        import sys, fastmll, numpy as np
        model, X = fastmll.load_model(sys.argv[1] + "/model"), np.load(sys.argv[1] + "/X.npy")
        np.savez(sys.argv[1] + "/out.npz", model.decision_function(X), model.predict(X))
    """
    run_python(code, tmp_path)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_array_equal(outputs["arr_0"], model.decision_function(X))
        assert_array_equal(outputs["arr_1"], model.predict(X))
    loaded = load_model(tmp_path / "model")
    assert (loaded.loss_curve_, loaded.recipe_, loaded.class_weight) == (
        model.loss_curve_,
        model.recipe_,
        model.class_weight,
    )


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "estimator_class",
    [fastmll.BPMLLClassifier, fastmll.MultiLabelClassifier, fastmll.SoftmaxClassifier],
)
def test_training_resumes_after_save_and_load(estimator_class, convert_matrix, tmp_path):
    uninterrupted = estimator_class(random_state=0, dropout=0.2)
    resumed = estimator_class(random_state=0, dropout=0.2)
    for call_index in range(4):
        for model in uninterrupted, resumed:
            model.partial_fit(convert_matrix(X), Y)
        if call_index == 1:
            resumed.save(tmp_path / "model")
            resumed = load_model(tmp_path / "model")
    assert_array_equal(get_flat_weights(resumed), get_flat_weights(uninterrupted))
    single_fit = estimator_class(random_state=0, dropout=0.2, max_iter=4, early_stopping=False).fit(
        convert_matrix(X), Y
    )
    assert_allclose(get_flat_weights(single_fit), get_flat_weights(uninterrupted), atol=1e-4)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    fastmll.RBFClassifier(4, loss="zlpr", scale="quantile", threshold="adaptive", max_iter=2).fit(
        X, Y
    ).save(path)
    return path


@given(st.data())
def test_truncation_or_byte_corruption_is_detected(model_path, data):
    content = bytearray(model_path.read_bytes())
    corrupt_path = model_path.with_name("corrupt")
    offset = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[offset:]
    else:
        content[offset] ^= 0x41
    corrupt_path.write_bytes(content)
    with pytest.raises(ValueError, match=r"[Cc]orrupt"):
        load_model(corrupt_path)


def test_inconsistent_metadata_and_tensors_never_reach_kernels(model_path):
    with Archive.open(model_path) as original:
        invalid_values = [None, -1, 10**30, "x", [], [1, 1], [-3, 2], {}]
        invalid_metadata_archives = [
            Archive(original.metadata | {key: value}, original.tensors)
            for key in original.metadata
            for value in invalid_values
        ]
        truncated_archives = [
            Archive(original.metadata, original.tensors | {key: tensor[..., :-1]})
            for key, tensor in original.tensors.items()
            if tensor.size
        ]
    for crafted in invalid_metadata_archives + truncated_archives:
        crafted.write(model_path.with_name("crafted"))
        with (
            pytest.raises(ValueError, match=r"[Cc]orrupt")
            if any(crafted is candidate for candidate in truncated_archives)
            else contextlib.suppress(ValueError)
        ):
            assert len(load_model(model_path.with_name("crafted")).predict(X)) == 60


def test_newer_format_version_is_rejected(tmp_path, model_path, monkeypatch):
    model = load_model(model_path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="version 99, newer"):
        load_model(tmp_path / "model")


def test_interrupted_save_preserves_existing_file(tmp_path, model_path, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_model(model_path).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_save_removes_stale_temporary_files_and_keeps_open_ones(tmp_path, model_path):
    code = "import fastmll, os, sys; os.fsync = lambda _: os.kill(os.getpid(), 9); fastmll.load_model(sys.argv[1]).save(sys.argv[2])"
    run_python(code, model_path, tmp_path / "model", check=False)
    (stale_path,) = tmp_path.iterdir()
    os.utime(stale_path, (time.time() - STALE_SECONDS - 60,) * 2)
    with open_atomic(tmp_path / "model") as file:
        load_model(model_path).save(tmp_path / "model")
        file.write(b"last")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"last"]


def test_metadata_exceeding_header_limit_round_trips(tmp_path, model_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_HEADER_BYTES", 100)
    (model := load_model(model_path)).save(path := tmp_path / "model")
    assert int.from_bytes(path.read_bytes()[:8], "little") < 3000
    assert_array_equal(load_model(path).decision_function(X), model.decision_function(X))


def test_an_archive_is_written_without_copies_and_read_by_the_library(tmp_path):
    tensors = {dtype: np.arange(3).astype(dtype) for dtype in ("?", "u1", "f2", "i4", "u8", "f8")}
    tensors |= {"empty": np.zeros((0, 2), "f"), "large": np.ones((1000, 1000), "f")}
    archive = Archive({"name": "\N{GREEK SMALL LETTER BETA}"}, tensors)
    with assert_peak_memory(1e6):
        archive.write(tmp_path / "model")
    loaded = safetensors.numpy.load_file(tmp_path / "model")
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(loaded[name], tensor, strict=True)
