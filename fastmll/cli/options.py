"""Options and path types that the commands share."""

import glob
import os
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..io.paths import list_files
from ..lazy import describe_missing_extra

Decorator = Callable[[Any], Any]

ESTIMATOR_NAMES = {
    "multilabel": "MultiLabelClassifier",
    "bpmll": "BPMLLClassifier",
    "softmax": "SoftmaxClassifier",
    "rbf": "RBFClassifier",
}
INPUT_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


class OutputPath(click.Path):
    """An output file, validated before the command runs."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            self.fail(f"cannot write to the directory {path.parent}")
        return path


class PredictionsPath(OutputPath):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if re.search(
            r"(?i)\.(parquet|pq|gz|bz2|xz|zip|zst|xlsx?|ods|np[yz]|arff|h5|pkl)$", str(value)
        ):
            self.fail("predictions require a plain text format: .csv, .tsv, .json or .jsonl")
        return super().convert(value, param, ctx)


class PlotPath(OutputPath):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if find_spec("matplotlib") is None:
            self.fail(describe_missing_extra("plotting", "plot"))
        if Path(value).suffix.lower() not in (".png", ".svg", ".pdf"):
            self.fail("the plot file extension must be .png, .svg or .pdf")
        return super().convert(value, param, ctx)


class DataPath(click.Path):
    """A file, a directory, a quoted glob pattern, or "-" for standard input."""

    def __init__(self) -> None:
        super().__init__(exists=True, allow_dash=True, path_type=Path)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return (
            Path(value)
            if glob.escape(str(value)) != str(value)
            else super().convert(value, param, ctx)
        )


class SectionOption(click.Option):
    """An option that --help lists under the heading `section`."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


def make_option(section: str) -> Callable[..., Decorator]:
    return partial(click.option, cls=SectionOption, section=section)


class Command(click.Command):
    allow_extra_args = True  # so that `parse_args` can explain them

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if extra_arguments := super().parse_args(ctx, args):
            ctx.fail(
                f"unexpected argument {extra_arguments[0]!r}. To read several files, quote their "
                "pattern, as in 'corpus/*.parquet'."
            )
        return []

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the main options first, and then each section."""
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, ctx: click.Context) -> Any:
        """Reject an output path that is also an input or another output of the command."""
        label_params = "labels", "validation_labels"
        paths = [
            (param, path.resolve())
            for param in self.params
            if (value := ctx.params.get(param.name or ""))
            and (isinstance(param.type, click.Path) or param.name in label_params)
            for path in (list_files(value) if isinstance(param.type, DataPath) else [Path(value)])
        ]
        for param, path in paths:
            if isinstance(param.type, OutputPath) and sum(path == other for _, other in paths) > 1:
                raise click.UsageError(
                    f"{path.name} is specified twice: writing it would overwrite data"
                )
        return super().invoke(ctx)


def add_options(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


_add_model_option = make_option("Model options")
seed = _add_model_option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    help="The random seed.",
)
jobs = click.option("--jobs", type=int, help="Number of CPU cores.  [default: all]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
as_lines = click.option("--jsonl", "as_lines", is_flag=True, help="Print JSON Lines.")
cafa = click.option("--cafa", is_flag=True, help="Write CAFA lines: ID, term and probability.")
top = click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Write the top K labels and their scores instead of all scores.",
)
estimator_options = add_options(
    _add_model_option(
        "-m",
        "--model",
        "model_name",
        type=click.Choice(list(ESTIMATOR_NAMES)),
        default="multilabel",
        show_default=True,
    ),
    _add_model_option(
        "-p",
        "--param",
        "parameters",
        metavar="NAME=VALUE",
        multiple=True,
        help="An estimator parameter, such as -p hidden_layer_sizes=256,128. Repeatable.",
    ),
    _add_model_option(
        "--label-descriptions",
        type=INPUT_PATH,
        help="A TSV, CSV or OBO file of the labels' descriptions and synonyms.",
    ),
    _add_model_option(
        "--text-encoder",
        metavar="MODEL",
        help="A Model2Vec model's name or directory, such as minishlab/potion-base-8M.",
    ),
    seed,
    jobs,
)


def make_plot_option(subject: str) -> Decorator:
    return click.option("--plot", type=PlotPath(), help=f"Plot {subject} (.png, .svg or .pdf).")


reliability = click.option(
    "--reliability", type=PlotPath(), help="Plot the reliability diagram (.png, .svg or .pdf)."
)
