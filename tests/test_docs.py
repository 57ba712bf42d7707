"""Run every example in the README and docs/ on synthetic input files, and check the API docs."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from inspect import getdoc, getmembers, isclass, isfunction, signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

import fastmll
from fastmll.cli import main

from .helpers import make_corpus, make_multilabel_data

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TAGS = np.array(["kinase", "membrane", "transport", "binding"])


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, Y = make_multilabel_data(120, 6, 4)
    tags = [";".join(TAGS[y == 1]) for y in Y]
    rows = np.arange(120)
    for features_stem, labels_stem in (
        ("embeddings", "tags"),
        ("held_out", "held_out_tags"),
        ("new", "new_tags"),
    ):
        np.save(f"{features_stem}.npy", X)
        Path(f"{labels_stem}.txt").write_text("\n".join(tags))
    genes = pd.DataFrame(np.where(X > 2, np.nan, X)).add_prefix("sample_")
    genes = genes.assign(
        gene=[f"YAL{i}" for i in rows], family=rows // 3, tissue=["leaf", "root"] * 60
    )
    genes.assign(functions=["?", *tags[1:]]).to_csv("genes.csv", index=False)
    genes.drop(columns="family").to_csv("new_genes.csv", index=False)
    genes.drop(columns=["family", "tissue"]).to_csv("expression.csv", index=False)
    genes.drop(columns=["family", "tissue"]).to_csv("held_out.csv", index=False)
    lines = (f"DB\tYAL{i}\t\t\tGO:{j + 1}" + "\t" * 12 for i, j in np.argwhere(Y))
    Path("annotations.gaf").write_text("\n".join(["!gaf-version: 2.2", *lines]))
    terms = (f"[Term]\nid: GO:{j}\nname: term {j}\n" + "is_a: GO:0\n" * (j > 0) for j in range(5))
    Path("go-basic.obo").write_text("\n".join(["default-namespace: molecular_function", *terms]))
    records = (
        json.dumps({"text": text, "tags": row_tags})
        for text, row_tags in zip(*make_corpus(120), strict=True)
    )
    Path("articles.jsonl").write_text(content := "\n".join(records))
    Path("test.jsonl").write_text(content)
    Path("names.tsv").write_text("tag0\tthe first tag\ntag99\tgreen tea\n")
    Path("cooking.stackexchange.txt").write_text(
        "\n".join(
            " ".join([*(f"__label__{tag}" for tag in row_tags), text])
            for text, row_tags in zip(*make_corpus(400), strict=True)
        )
    )
    Path("proteins.fasta").write_text(
        "".join(f">YAL{i}\n{'MKTAYIAKQR' * 2}{'ACDE'[i % 4] * 5}\n" for i in rows)
    )
    header = [
        "@relation music",
        *(f"@attribute x{j} numeric" for j in range(6)),
        *(f"@attribute {tag} {{0,1}}" for tag in TAGS),
    ]
    for name in "music", "music-train", "music-test":
        np.savetxt(
            f"{name}.arff",
            np.c_[X, Y],
            "%g",
            ",",
            header="\n".join([*header, "@data"]),
            comments="",
        )
    Path("music.xml").write_text(
        "<labels>" + "".join(f'<label name="{tag}"/>' for tag in TAGS) + "</labels>"
    )


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_documentation_examples_run(page, request):
    if "import onnxruntime" in page.read_text(encoding="utf-8"):
        request.getfixturevalue("onnxruntime")  # which skips if it is not installed
    if "".join(extract_code_blocks(page, "python")).count("minishlab/"):
        request.getfixturevalue("public_encoder")

    def run_commands():
        for line in "".join(extract_code_blocks(page, "sh")).splitlines():
            if line.startswith("fastmll "):
                main(shlex.split(line, comments=True)[1:])

    def run_script():
        Path("example.py").write_text("\n".join(extract_code_blocks(page, "python")))
        result = subprocess.run(
            [sys.executable, "example.py"], capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stderr

    text = page.read_text(encoding="utf-8")
    for run_examples in (
        (run_commands, run_script)
        if text.find("```sh") < text.find("```python")
        else (run_script, run_commands)
    ):
        run_examples()
    if page.name == "genes.md":
        predictions = pd.read_csv("predictions.csv").merge(pd.read_csv("genes.csv"), on="gene")
        assert len(predictions) == 120
        assert (predictions.groupby("family")["fold"].nunique() == 1).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_parameter_table_matches_docstrings():
    script = runpy.run_path(ROOT / "docs" / "parameters.py")
    assert script["render_page"]() == script["PAGE"].read_text(encoding="utf-8")


def iterate_public_callables():
    modules = fastmll, fastmll.datasets, fastmll.distributed, fastmll.metrics, fastmll.ops
    for item in (getattr(module, name) for module in modules for name in module.__all__):
        if callable(item):
            yield item
        if isclass(item):
            methods = (
                method for name, method in getmembers(item, isfunction) if not name.startswith("_")
            )
            yield from (method for method in methods if method.__module__.startswith("fastmll"))


@pytest.mark.parametrize(
    "item", dict.fromkeys(iterate_public_callables()), ids=lambda function: function.__qualname__
)
def test_docstring_describes_every_parameter(item):
    doc = NumpyDocString(getdoc(item) or "")
    entries = [entry for entry in doc["Parameters"] if entry.desc]
    documented_names = {name.strip(" *") for entry in entries for name in entry.name.split(",")}
    assert doc["Summary"]
    assert documented_names == set(signature(item).parameters) - {"self"}
