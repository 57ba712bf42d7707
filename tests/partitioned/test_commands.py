"""`train`, `predict` and `evaluate` on files that are read in partitions."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fastmll
from fastmll.cli import main
from fastmll.engines import DiskEngine, Engine
from fastmll.partitioned.scoring import map_datasets
from fastmll.readers.base import Options
from fastmll.readers.partitions import find_unsupported_reason
from fastmll.scorers.network.training.sharded import ShardedTrainer
from fastmll.scorers.sparse_linear.rotation import Rotation
from fastmll.training.checkpoints import CheckpointDirectory

from ..helpers import make_corpus, make_table, run_python

pytestmark = pytest.mark.usefixtures("small_blocks")
CORPUS = pd.DataFrame(dict(zip(["text", "tags"], make_corpus(4000, labels=40), strict=True)))
CORPUS = CORPUS.iloc[np.lexsort([CORPUS["tags"].str[0], CORPUS["tags"].str.len()])]
TEST_TEXTS, TEST_TAGS = make_corpus(500, labels=40, seed=1)
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 2)), columns=["x1", "x2"])
TABLE = TABLE.assign(y_a=(TABLE["x1"] > 0) * 1, y_b=(TABLE["x2"] > 0) * 1)
FEATURES, UNTAGGED = TABLE[["x1", "x2"]], CORPUS.assign(tags=[[]] * 4000, text="no topic")
# Inputs whose first partition is not representative: the format, the files and the reader's options.
UNEVEN_INPUTS = {
    "untagged rows": ("jsonl", [UNTAGGED, CORPUS, UNTAGGED], {}),
    "sorted classes": ("csv", [FEATURES.assign(label=label) for label in range(3)], {}),
    "late column": ("csv", [TABLE.assign(shop=shop) for shop in (None, "web")], {"labels": "y_*"}),
    "late fields": (
        "jsonl",
        [TABLE, TABLE, TABLE[:1].assign(x3=2.5, y_c=1)],
        {"labels": "y_*", "missing_labels": "negative"},
    ),
    "row numbers": (
        "csv",
        [TABLE.assign(row=np.arange(start, start + 1500)) for start in (0, 1500)],
        {"labels": "y_*"},
    ),
}


def write_corpus(name, frame=CORPUS):
    """Sorted, so that the first partitions lack most tags, and have no separator."""
    if name == "parts":
        Path(name).mkdir()
        for index, start in enumerate(range(0, len(frame), 1500)):
            frame[start : start + 1500].to_parquet(f"parts/{index}.parquet", index=False)
    elif ".csv" in name:
        frame.assign(tags=frame["tags"].str.join(";")).to_csv(name, index=False)
    else:
        frame.to_json(name, orient="records", lines=True)


def write_files(pattern, frames):
    Path(pattern).parent.mkdir()
    for index, frame in enumerate(frames):
        if pattern.endswith(".csv"):
            frame.to_csv(pattern.format(index), index=False)
        else:
            frame.to_json(pattern.format(index), orient="records", lines=True)


def write_table(name="table.csv"):
    frame, y = make_table(4000)
    frame = frame[["shop", "amount"]].join(y.assign(weekend=(frame["amount"] > 0).astype(int)))
    frame.sort_values("shop").to_csv(name, index=False)
    return frame


@pytest.fixture
def partition_counts(monkeypatch):
    counts, map_parts = [], DiskEngine.map_parts

    def record_count(*arguments):
        counts.append(len((parts := map_parts(*arguments))[0]))
        return parts

    monkeypatch.setattr(DiskEngine, "map_parts", record_count)
    return counts


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv.gz", "parts"])
def test_text_matches_a_fit_in_memory(run_cli, name, partition_counts):
    write_corpus(name)
    summary = run_cli(f"train {name} -o model --memory-limit 1GB --json")
    assert (summary["rows"], summary["labels"]) == (4000, 40)
    assert partition_counts[0] > 3
    assert sorted(path.name for path in Path().iterdir()) == sorted([name, "model"])
    model = fastmll.load_model("model")
    expected = fastmll.MultiLabelClassifier(random_state=0).fit(fastmll.read_dataset(name))
    assert model.schema_ == expected.schema_
    actual, expected = (m.evaluate(TEST_TEXTS, TEST_TAGS) for m in (model, expected))
    assert actual["micro_f1"] > expected["micro_f1"] - 0.01
    assert actual["label_log_loss"] < 1.5 * expected["label_log_loss"] + 1e-3
    assert model.partial_fit(TEST_TEXTS, TEST_TAGS).score(TEST_TEXTS, TEST_TAGS) > 0.9


@pytest.mark.parametrize("case", UNEVEN_INPUTS)
def test_schema_and_counts_match_those_in_memory(run_cli, case, monkeypatch):
    monkeypatch.setattr("fastmll.readers.sampling.MAX_SAMPLE_ROWS", 50)
    suffix, frames, options = UNEVEN_INPUTS[case]
    write_files(f"parts/{{}}.{suffix}", frames)
    arguments = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    run_cli(f"train parts -o model -p max_iter=1 {arguments}")
    model, expected = fastmll.load_model("model"), fastmll.read_dataset("parts", **options)
    assert replace(model.schema_, long_format=None) == replace(expected.schema, long_format=None)
    assert model.model_.counts.n_rows == len(expected.Y)
    np.testing.assert_array_equal(model.model_.counts.positive, expected.Y.sum(axis=0))
    metrics = run_cli("evaluate model parts --json")
    assert metrics["hamming_loss"] == pytest.approx(model.evaluate(expected)["hamming_loss"])


@pytest.mark.parametrize("statistic", ["sum", "mean", "max"])
def test_a_totals_row_is_compared_with_all_the_partitions(run_cli, statistic, partition_counts):
    table = pd.concat([TABLE] * 4).assign(shop="web")
    last_row = table.drop(columns="shop").agg([statistic]).assign(shop="Total")
    pd.concat([table, last_row]).to_csv("table.csv", index=False)
    command = "train table.csv --labels y_* -o model -p max_iter=1 --json"
    if statistic == "max":
        assert run_cli(command)["rows"] == 6001
    else:
        assert "line 6002: the last row looks like totals" in run_cli(command, 1)
        assert run_cli(f"{command} --footer 1")["rows"] == 6000
    assert partition_counts[0] > 1


def test_categories_of_later_partitions_are_learnt(run_cli, partition_counts):
    frame = write_table()
    run_cli("train table.csv --labels web,weekend -o model")
    model = fastmll.load_model("model")
    assert partition_counts[0] > 1
    assert model.schema_.categories == {"shop": ["north", "south", "web"]}
    assert model.score(frame[["shop", "amount"]], frame[["web", "weekend"]]) > 0.93


def test_min_count_and_hierarchy_apply_to_all_the_rows(run_cli):
    write_corpus("a.jsonl")
    Path("tree.csv").write_text("parent,child\ntop,tag1\ntop,tag30\n")
    run_cli("train a.jsonl -o model --min-count 100 --hierarchy tree.csv")
    expected = fastmll.read_dataset("a.jsonl", min_count=100, hierarchy="tree.csv")
    model = fastmll.load_model("model")
    assert dict(zip(model.label_names_, model.model_.counts.positive, strict=True)) == dict(
        zip(expected.label_names, expected.Y.sum(axis=0), strict=True)
    )


def test_partitions_without_labels_are_skipped(run_cli):
    write_corpus("a.jsonl", pd.concat([CORPUS, CORPUS.assign(tags=None)]))
    run_cli("train a.jsonl -o model")
    assert fastmll.load_model("model").score(TEST_TEXTS, TEST_TAGS) > 0.9


def test_evaluate_matches_one_in_memory(run_cli):
    write_corpus("a.jsonl")
    is_known = [not {"tag7", "tag30"} & {*tags} for tags in TEST_TAGS]
    model = fastmll.MultiLabelClassifier().fit(
        *(np.array(c, object)[is_known] for c in (TEST_TEXTS, TEST_TAGS))
    )
    model.save("model")
    with pytest.warns(UserWarning, match="not among the labels"):
        expected = model.evaluate(fastmll.read_dataset("a.jsonl", like=model), per_label=True)
    actual = run_cli("evaluate model a.jsonl --per-label --reliability a.png --json")
    for name, record in expected.pop("per_label").items():
        assert actual["per_label"][name]["support"] == record["support"]
    del expected["by_frequency"]
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("uses_cluster", [False, True])
def test_a_corrupt_partition_is_named_and_the_model_is_intact(run_cli, request, uses_cluster):
    write_corpus("parts")
    Path("parts/1.parquet").write_bytes(Path("parts/1.parquet").read_bytes()[:-100])
    Path("model").write_text("the old model")
    scheduler = (
        f"--scheduler {request.getfixturevalue('client').scheduler.address}" if uses_cluster else ""
    )
    assert "1.parquet: invalid or corrupt" in run_cli(f"train parts -o model {scheduler}", 1)
    assert Path("model").read_text() == "the old model"


def test_commands_on_a_cluster_match_local_ones(run_cli, client, monkeypatch):
    write_corpus("parts")
    scheduler = f"--scheduler {client.scheduler.address}"
    assert run_cli(f"train parts/*.parquet -o model {scheduler} --json")["rows"] == 4000
    assert fastmll.load_model("model").score(TEST_TEXTS, TEST_TAGS) > 0.9
    monkeypatch.setattr("fastmll.partitioned.scoring.PREDICTION_BYTES", 30_000)
    assert run_cli(f"predict model parts --top 2 {scheduler}") == run_cli(
        "predict model parts --top 2"
    )
    expected = run_cli("evaluate model parts --json")
    assert run_cli(f"evaluate model parts {scheduler} --json") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("a.jsonl --memory-limit lots", 2, "such as 3GB"),
        ("a.jsonl --memory-limit 100MB", 2, "at least 1GB"),
        ("a.jsonl --memory-limit 1GB -m rbf", 2, "least squares"),
        ("x.npz --labels tags.txt --memory-limit 1GB", 2, "'numpy' is read whole"),
        ("x.npz --labels tags.txt --memory-limit 1GB", 2, "GB, which exceeds --memory-limit"),
        ("long.csv", 1, "--no-long-format"),
        ("by_tag", 1, "--no-long-format"),
        ("columns --labels y_*", 1, "the columns differ from those of"),
        ("mixed.csv", 1, "--separator"),
    ],
)
def test_what_needs_all_rows_at_once_is_rejected(run_cli, arguments, code, message):
    write_corpus("a.jsonl")
    np.savez("x.npz", np.eye(3))
    CORPUS[::-1].explode("tags").to_csv("long.csv", index=False)
    write_files("by_tag/{}.csv", [rows for _, rows in CORPUS.explode("tags").groupby("tags")])
    write_files("columns/{}.csv", [TABLE, TABLE.assign(y_c=1)])
    separators = np.where(np.arange(4000) < 2000, ";", "|")
    tags = [f"a{separator}b" for separator in separators]
    CORPUS.assign(tags=tags).to_csv("mixed.csv", index=False)
    assert message in run_cli(f"train {arguments} -o model", code)


@pytest.mark.parametrize(("kind", "n_calls"), [("text", 9), ("table", 2), ("table", 9)])
def test_an_interrupted_fit_resumes_to_the_same_model(run_cli, monkeypatch, kind, n_calls):
    write_corpus("a.jsonl")
    write_table()
    command = (
        "train a.jsonl" if kind == "text" else "train table.csv --labels web,weekend -p max_iter=4"
    )
    owner, name = (Rotation, "collect_losses") if kind == "text" else (ShardedTrainer, "run_epochs")
    monkeypatch.setattr("fastmll.training.checkpoints.MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("fastmll.training.checkpoints.INTERVAL_FRACTION", 0)
    method, calls, limits = getattr(owner, name), [], [-1, n_calls, -1]

    def call_or_interrupt(*arguments, **options):
        if 0 <= limits[0] <= len(calls):
            raise KeyboardInterrupt
        calls.append(None)
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, call_or_interrupt)
    call_counts = []
    for output, code in ("expected", 0), ("model", 130), ("model", 0):
        run_cli(f"{command} -o {output} --jobs 1", code)
        call_counts.append(len(calls))
        calls.clear()
        limits.pop(0)
    assert call_counts[2] == call_counts[0] - n_calls
    assert not Path("model.checkpoints").exists()
    rows = fastmll.read_dataset(command.split()[1], like=fastmll.load_model("model"))
    scores = (fastmll.load_model(path).decision_function(rows) for path in ("model", "expected"))
    np.testing.assert_array_equal(*scores)


KILLED_CLIENT_SCRIPT = """
import os, sys
from fastmll.cli import main
from fastmll.training import checkpoints

def save_and_die(*arguments, save=checkpoints.CheckpointFile.save, **arrays):
    save(*arguments, **arrays)
    os.kill(os.getpid(), 9)

checkpoints.MIN_INTERVAL_SECONDS, checkpoints.CheckpointFile.save = 0, save_and_die
main(sys.argv[1:])
"""


def test_a_killed_client_resumes_on_the_cluster(run_cli, client, monkeypatch, tmp_path, capsys):
    monkeypatch.undo()  # so that both processes have the same constants
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    command = f"train table.csv --labels y_* -p max_iter=3 -p n_members=1 --scheduler {client.scheduler.address}"
    arguments = f"{command} -o model".split()
    assert run_python(KILLED_CLIENT_SCRIPT, *arguments, check=False).returncode == -9
    epochs, run_epochs = [], ShardedTrainer.run_epochs
    monkeypatch.setattr(
        ShardedTrainer,
        "run_epochs",
        lambda self, n: epochs.append(self.state.epochs) or run_epochs(self, n),
    )
    main(arguments)
    assert "resuming from model.checkpoints" in capsys.readouterr().err
    assert epochs[0] == 1
    run_cli(f"{command} -o expected")
    scores = (
        fastmll.load_model(path).decision_function(FEATURES) for path in ("model", "expected")
    )
    np.testing.assert_array_equal(*scores)


def test_checkpoints_of_another_fit_are_ignored_and_remain(run_cli, monkeypatch):
    TABLE.assign(family=np.arange(1500) % 50).to_csv("table.csv", index=False)
    monkeypatch.setattr("fastmll.training.checkpoints.MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("fastmll.training.checkpoints.INTERVAL_FRACTION", 0)
    command = (
        "train table.csv --labels y_* -p max_iter=2 -p n_members=1 --checkpoints saved -o model"
    )
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointDirectory, "remove_files", lambda self: None)
        run_cli(f"{command} --ignore family")
    assert (paths := set(Path("saved").iterdir()))
    monkeypatch.setattr("numpy.load", None)
    run_cli(f"{command} --groups family")
    assert set(Path("saved").iterdir()) == paths


def test_scoring_in_partitions_warns_once_and_rejects_a_long_format(run_cli):
    TABLE.to_csv("table.csv", index=False)
    TABLE.drop(columns="x2").to_json("test.jsonl", orient="records", lines=True)
    fastmll.MultiLabelClassifier(max_iter=1).fit(fastmll.read_dataset("table.csv", "y_*")).save(
        "model"
    )
    options = Options(like=fastmll.load_model("model").schema_)
    with pytest.warns(UserWarning, match="read as missing values") as records:
        list(map_datasets(Engine(), Path("test.jsonl"), options, lambda *_: []))
    assert len(records) == 1
    options = replace(options, like=replace(options.like, long_format=True))
    assert "long format" in find_unsupported_reason(Path("table.csv"), options)


def test_a_cluster_without_workers_is_a_plain_error(run_cli, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("fastmll.distributed.cluster.NO_WORKER_TIMEOUT_SECONDS", 0)
    TABLE.to_csv("table.csv", index=False)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as cluster:
        command = f"train table.csv --labels y_* -o model --scheduler {cluster.scheduler_address}"
        assert f"dask worker {cluster.scheduler_address}" in run_cli(command, 1)


def test_the_checkpoint_interval_grows_with_the_elapsed_time(monkeypatch, tmp_path):
    clock, save_times = SimpleNamespace(monotonic=lambda: now), []
    monkeypatch.setattr("fastmll.training.checkpoints.time", clock)
    now = 0
    file = CheckpointDirectory(tmp_path).open_file()
    for now in range(0, 630, 6):
        if file.is_due():
            file.save(values=[0])
            save_times.append(now)
    assert save_times == [60, 120, 180, 240, 300, 360, 432, 522]
