"""Imports run one way."""

import ast
import itertools
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import fastmll
from fastmll.scorers import SCORERS

from .helpers import run_python

ROOT = Path(fastmll.__file__).parent
# A package may import only those of the layers before its own.
LAYERS = [
    {"parallel", "seeds", "docstrings", "lazy", "blas", "diagnostics"},
    {"io"},
    {"reference", "plots", "engines"},
    {"data"},
    {"components", "losses", "metrics", "datasets", "folds"},
    {"training", "readers"},
    {"scorers"},
    {"stages", "ops"},
    {"model"},
    {"pipeline", "attribution"},
    {"estimators"},
    {"partitioned"},
    {"evaluation", "distributed"},
    {"experiments"},
    {"cli"},
    {"__main__"},
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"  # which loads each public name on its first use
}


def walk_runtime_nodes(node, enter_functions):
    for child in ast.iter_child_nodes(node):
        is_type_checking = isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"
        if not is_type_checking and (enter_functions or not isinstance(child, ast.FunctionDef)):
            yield child
            yield from walk_runtime_nodes(child, enter_functions)


def build_import_graph(include_lazy):
    """Map each module to the package's modules that it imports."""
    graph = {}
    for module, path in MODULES.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        imported = set()
        for node in walk_runtime_nodes(ast.parse(path.read_text(encoding="utf-8")), include_lazy):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{source}.{alias.name}" for alias in node.names)
                imported |= {name if name in MODULES else source for name in names}
        graph[module] = imported & MODULES.keys()
    return graph


def test_module_level_imports_have_no_cycle():
    graph = build_import_graph(include_lazy=False)
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 50


def test_each_package_imports_only_earlier_layers():
    level = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    graph = build_import_graph(include_lazy=True)
    pairs = {(a.split(".")[1], b.split(".")[1]) for a, others in graph.items() for b in others}
    assert ("model", "scorers") in pairs
    assert [(a, b) for a, b in pairs if a != b and level[b] >= level[a]] == []


def test_only_the_registry_the_defaults_and_the_migrations_name_a_kind_of_scorer():
    identifiers = [(scorer.__name__, f'"{name}"') for name, scorer in SCORERS.items()]
    pattern = re.compile("|".join(itertools.chain(*identifiers)))
    modules = {
        module
        for module, path in MODULES.items()
        if not module.startswith(tuple(f"fastmll.scorers.{name}" for name in SCORERS))
        and pattern.search(path.read_text(encoding="utf-8"))
    }
    assert modules == {
        "fastmll.scorers",
        "fastmll.estimators.configuration",
        "fastmll.io.migrations",
    }


def test_a_model_imports_no_training_code_readers_or_scikit_learn():
    loaded = run_python("import sys, fastmll.model; print(*sys.modules)").stdout.split()
    pattern = r"sklearn|fastmll\.(readers|pipeline|scorers\.\w+\.training|stages\.\w+\.fitting)"
    assert "fastmll.scorers.network.scorer" in loaded
    assert [module for module in loaded if re.match(pattern, module)] == []
