"""Runs benchmarks, prints every table, and rewrites those in docs/.

python -m bench [training] [using] [scaling] [accuracy] [tables] [tagging] [few_shot] [targets]
    [label_issues] [updates] [reading] [large_data]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import geometric_mean

DOCS = Path(__file__).parent.parent / "docs"
BLAS_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
)  # where set, they hold back the peers' BLAS
KINDS = {  # each table of training times, and its line in the summary
    "per_sample": "per-sample BP-MLL",
    "cross_entropy": "Adam, cross-entropy",
    "softmax": "Adam, softmax",
    "dropout": "Adam with dropout",
    "random": "random shapes, dense",
    "random_sparse": "random shapes, sparse",
    "sparse": "bibtex and a bag of words",
    "losses": "every multi-label loss",
}


def publish(name, rows, page_name="benchmarks.md"):
    header, *body = [[str(cell) for cell in row] for row in rows]
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *body]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(f"{name}\n\n{table}", flush=True)
    page = DOCS / page_name
    pattern = rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    page.write_text(re.sub(pattern, lambda _: table, page.read_text(), count=1, flags=re.DOTALL))


def run_suites(*names):
    """{table: {row: {column: (seconds, the first call's extra seconds)}}}.

    A peer gets the better of one core and all.
    """
    tables = defaultdict(lambda: defaultdict(dict))
    one_core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); "
    for prelude, selection in (
        ("", "test_"),
        (
            one_core,
            "not (ours or fastmll or sgemm or numpy or test_files or test_metrics or checks)",
        ),
    ):
        with tempfile.TemporaryDirectory() as directory:
            options = [
                *(str(Path(__file__).with_name(f"test_{name}.py")) for name in names),
                "-q",
                "--tb=short",
                "-k",
                selection,
                "--benchmark-quiet",
                "--dist=no",  # pytest-benchmark is disabled under xdist
                f"--benchmark-json={directory}/times.json",
            ]
            subprocess.run(
                [sys.executable, "-c", f"{prelude}import pytest; exit(pytest.main({options}))"],
                check=True,
            )
            for result in json.loads(Path(directory, "times.json").read_text())["benchmarks"]:
                info, seconds = result["extra_info"], result["stats"]["min"]
                cell = (seconds / info["per"], info["first"] - seconds)
                row = tables[info["table"]][info["row"]]
                row[info["column"]] = min(cell, row.get(info["column"], cell))
    return tables


def compute_speedup(row):
    return min(cell[0] for name, cell in row.items() if name != "fastmll") / row["fastmll"][0]


def format_ratio(ratio):
    return f"{ratio:,.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def make_summary_table(title, groups):
    """A line for each group of rows."""
    yield title, "cases", "fastest peer", "speedup", "minimum", "maximum"
    for name, rows in groups.items():
        speedups = list(map(compute_speedup, rows))
        peers = Counter(min(row.keys() - {"fastmll"}, key=row.get) for row in rows)
        values = geometric_mean(speedups), min(speedups), max(speedups)
        yield (
            name,
            len(rows),
            "; ".join(peer for peer, _ in peers.most_common()),
            *map(format_ratio, values),
        )


def make_training_table(title, rows):
    columns = list(dict.fromkeys(["fastmll", *(column for row in rows.values() for column in row)]))
    yield title, *columns, "speedup"
    for name, row in rows.items():
        yield (
            name,
            *(f"{row[c][0] * 1e9:,.0f}" if c in row else "" for c in columns),
            f"{compute_speedup(row):.2f}×",
        )
    yield (
        "geometric mean",
        *[""] * len(columns),
        f"{geometric_mean(map(compute_speedup, rows.values())):.2f}×",
    )


def format_duration(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def make_comparison_table(rows):
    yield "operation", "peer", "fastmll's time", "peer's time", "speedup"
    for name, row in rows.items():
        peer = min(row.keys() - {"fastmll"}, key=row.get)
        yield (
            name,
            peer,
            format_duration(row["fastmll"][0]),
            format_duration(row[peer][0]),
            format_ratio(compute_speedup(row)),
        )


def draw_chart(groups):
    from matplotlib.figure import Figure

    figure = Figure((7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for index, rows in enumerate(groups.values()):
        speedups = list(map(compute_speedup, rows))
        (dots,) = axes.plot(speedups, [index] * len(speedups), "o", color="C0", alpha=0.45)
        (mean,) = axes.plot(geometric_mean(speedups), index, "|", color="black", markersize=16)
    axes.axvline(1, color="0.5", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed of a whole fit, as a multiple of the fastest peer's")
    axes.set_xticks([1, 2, 4, 8], ["1×", "2×", "4×", "8×"])
    axes.set_yticks(range(len(groups)), groups)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        [dots, mean],
        ["one shape", "geometric mean"],
        loc="outside upper right",
        ncols=2,
        frameon=False,
    )
    figure.savefig(DOCS / "speed.png", dpi=110)


def training():
    tables = run_suites("checks", "training", "dropout", "random_shapes", "losses")
    for name in KINDS:
        publish(f"training: {name}", make_training_table("ns per sample", tables[name]))
    groups = defaultdict(list)
    for name, title in KINDS.items():
        groups[title] += tables[name].values()
    publish("training", make_summary_table("end-to-end `fit`", groups))
    peak, rates = 1e-9 / tables["sgemm"]["2048"]["NumPy"][0], []
    for name, row in list(tables["cross_entropy"].items())[-2:]:
        inputs, units, labels = map(int, name.split(",")[0].split("-"))
        rate = (4 * inputs + 6 * labels) * units / row["fastmll"][0] / 1e9
        rates.append((f"Adam, {name}", f"{rate:.0f} GFLOP/s, {rate / peak:.0%} of sgemm"))
    compiling = max(row["JAX"][1] for row in tables["cross_entropy"].values())
    extras = [
        ("NumPy's sgemm on all cores", f"{peak:.0f} GFLOP/s"),
        *rates,
        ("JAX compilation per shape, excluded above", f"up to {compiling:.1f} s"),
    ]
    publish("rates", [("measurement", "value"), *extras])
    draw_chart(groups)


def using():
    tables = run_suites("models", "prediction", "shipping", "thresholds", "metrics", "files")
    for name, rows in tables.items():
        publish(f"using: {name}", make_comparison_table(rows))
    publish(
        "using",
        make_summary_table("operation", {name: rows.values() for name, rows in tables.items()}),
    )


def scaling():
    from . import scaling

    for name, parts in ("costs", scaling.COSTS), ("scaling", scaling.RATIOS):
        publish(name, [("measurement", "value"), *scaling.measure(parts)])


def accuracy():
    from . import accuracy

    for table in (
        accuracy.every_peer,
        accuracy.multi_label,
        accuracy.mean_ranks,
        accuracy.calibration,
        accuracy.hierarchies,
        accuracy.letter,
        accuracy.distributions,
    ):
        publish(table.__name__, table())


def tables():
    from . import tables

    for table in tables.table_accuracy, tables.table_time, tables.table_robustness:
        publish(table.__name__, table())


def tagging():
    from . import tagging

    for table in (
        tagging.size,
        tagging.features,
        tagging.against_peers,
        tagging.with_label_text,
        tagging.dense_rows,
    ):
        publish(table.__name__, table())


def few_shot():
    from . import few_shot

    for table in few_shot.few_shot_accuracy, few_shot.few_shot_time:
        publish(table.__name__, table())
    few_shot.plot_accuracy(DOCS / "few_shot.png")


def targets():
    from .targets import target_precision

    publish(target_precision.__name__, target_precision())


def label_issues():
    from .label_issues import label_issues

    publish("label_issues", label_issues())


def updates():
    from .updates import update_accuracy, update_scaling

    for benchmark in update_accuracy, update_scaling:
        publish(benchmark.__name__, benchmark())


def reading():
    from .reading import reading_scaling, reading_speed

    for benchmark in reading_speed, reading_scaling:
        publish(benchmark.__name__, benchmark())


def large_data():
    from . import large_data

    for benchmark in (
        large_data.out_of_core,
        large_data.cluster_accuracy,
        large_data.cluster_scaling,
        large_data.cluster_speedup,
        large_data.cluster_traffic,
    ):
        publish(benchmark.__name__, benchmark(), "large-data.md")


if __name__ == "__main__":
    for variable in BLAS_VARIABLES:
        os.environ.pop(variable, None)
    suites = training, using, scaling, accuracy, tables, tagging, few_shot, targets
    parts = {part.__name__: part for part in (*suites, label_issues, updates, reading, large_data)}
    for name in sys.argv[1:] or parts:
        parts[name]()
