"""`read_dataset` against pandas and NumPy, and its time and memory at ten times the size."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import MultiLabelBinarizer

import fastmll
from fastmll.data.matrices import to_dense

REPETITIONS = 7
PEERS = {  # each engine that could be the fastest
    "csv": [pd.read_csv, lambda path: pd.read_csv(path, engine="pyarrow")],
    "jsonl": [lambda path: pd.read_json(path, lines=True, engine="pyarrow")],
    "parquet": [pd.read_parquet],
    "npz": [lambda path: dict(np.load(path))],
}


def make_numbers(row_count, column_count):
    random = np.random.default_rng(row_count)
    X = pd.DataFrame(random.normal(size=(row_count, column_count))).add_prefix("x")
    return X.join(pd.DataFrame(random.binomial(1, 0.2, (row_count, 12))).add_prefix("y"))


def make_texts(row_count, word_count):
    random = np.random.default_rng(row_count)
    words = np.array([f"w{index:x}" + "," * (index % 9 == 0) for index in range(30_000)])
    texts = list(map(" ".join, words[random.zipf(1.3, (row_count, word_count)) % len(words)]))
    tags = [sorted({f"tag{t}" for t in row}) for row in random.zipf(1.5, (row_count, 3)) % 300]
    return pd.DataFrame({"id": [f"d{i}" for i in range(row_count)], "text": texts, "tags": tags})


def write_file(frame, path):
    if path.suffix == ".csv":
        has_tags = "tags" in frame
        frame = frame.assign(tags=frame.tags.str.join(";")) if has_tags else frame
        frame.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    else:
        X, Y = (np.ascontiguousarray(frame.filter(regex=f"^{letter}")) for letter in "xy")
        np.savez(path, X=X, Y=Y)
    return path


def convert_to_arrays(table):
    """Return X and Y from a peer's result, as fastmll does."""
    if isinstance(table, dict):
        return table["X"], table["Y"]
    if "tags" not in table:
        return table.iloc[:, :-12].to_numpy(), table.iloc[:, -12:].to_numpy()
    tags = table.tags.str.split(";") if isinstance(table.tags[0], str) else table.tags
    table["id"].to_numpy()
    return table[["text"]], MultiLabelBinarizer(sparse_output=True).fit_transform(tags.tolist())


def read_file(path):
    has_columns = path.stem == "numbers" and path.suffix != ".npz"
    return fastmll.read_dataset(path, "y*" if has_columns else None)


def measure_file(path):
    """Return the best times of fastmll, of the peer's arrays, and of the peer's parser alone."""
    dataset, times = read_file(path), np.full((REPETITIONS, 2, 3), np.inf)
    for repetition, (engine, parse) in (
        (i, peer) for i in range(REPETITIONS) for peer in enumerate(PEERS[path.suffix[1:]])
    ):
        clock = [time.perf_counter()]
        read_file(path)
        clock.append(time.perf_counter())
        table = parse(path)
        clock.append(time.perf_counter())
        X, Y = convert_to_arrays(table)
        clock.append(time.perf_counter())
        times[repetition, engine] = clock[1] - clock[0], clock[3] - clock[1], clock[2] - clock[1]
    assert np.array_equal(to_dense(dataset.Y), to_dense(Y))
    if path.stem == "numbers":
        assert np.allclose(dataset.X, X, 0, 1e-12)
    else:
        assert dataset.X["text"].tolist() == X["text"].tolist()
    return times.min(axis=(0, 1))


def reading_speed():
    yield "file", "MB", "fastmll", "peer", "speedup", "peer's parser alone"
    frames = {
        "2,000 × 40 numbers": make_numbers(2000, 40),
        "25,000 × 120 numbers": make_numbers(25_000, 120),
        "900 × 3,000 numbers": make_numbers(900, 3000),
        "20,000 short texts": make_texts(20_000, 15),
        "300,000 short texts": make_texts(300_000, 20),
        "40,000 long texts": make_texts(40_000, 300),
    }
    with tempfile.TemporaryDirectory() as directory:
        for suffix, (title, frame) in ((s, item) for s in PEERS for item in frames.items()):
            if suffix != "npz" or "numbers" in title:
                path = write_file(frame, Path(directory, f"{title.split()[-1]}.{suffix}"))
                ours, theirs, parser = measure_file(path)
                ours_text, theirs_text, parser_text = (
                    f"{seconds * 1e3:,.0f} ms" for seconds in (ours, theirs, parser)
                )
                size, speedup = f"{path.stat().st_size / 1e6:.1f}", f"{theirs / ours:.2f}×"
                yield f"`.{suffix}`, {title}", size, ours_text, theirs_text, speedup, parser_text


SCRIPT = """
import re, sys, time
from pathlib import Path
from bench.reading import read_file
get_peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
read_file(Path(sys.argv[1]))  # a tiny file, which loads the libraries
kilobytes, start = get_peak(), time.perf_counter()
read_file(Path(sys.argv[2]))
print(time.perf_counter() - start, (get_peak() - kilobytes) / 1e3)
"""


def reading_scaling():
    yield "file", "MB", "time", "peak memory", "at 10× the rows: time", "memory"
    kinds = {"numbers": (make_numbers, 20_000, 100), "texts": (make_texts, 100_000, 60)}
    with tempfile.TemporaryDirectory() as directory:
        for kind, (make_frame, row_count, width) in kinds.items():
            frames = [make_frame(count, width) for count in (10, row_count, 10 * row_count)]
            for suffix in "csv", "jsonl", "parquet":
                paths = []
                for index, frame in enumerate(frames):
                    Path(directory, str(index)).mkdir(exist_ok=True)
                    paths.append(write_file(frame, Path(directory, f"{index}/{kind}.{suffix}")))
                commands = ([sys.executable, "-c", SCRIPT, paths[0], path] for path in paths[1:])
                small, large = (
                    np.min([np.array(subprocess.check_output(c).split(), float) for _ in "123"], 0)
                    for c in commands
                )
                yield (
                    f"`.{suffix}`, {row_count:,} rows of {kind}",
                    f"{paths[1].stat().st_size / 1e6:.0f}",
                    f"{small[0]:.2f} s",
                    f"{small[1]:.0f} MB",
                    *(f"{ratio:.1f}×" for ratio in large / small),
                )
