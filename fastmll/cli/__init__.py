"""The `fastmll` command. Commands import their dependencies lazily, so that --help starts fast."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import NoReturn

import click

from .. import __version__
from .audit import audit
from .cv import cv
from .evaluate import evaluate
from .explain import explain
from .export import export
from .inspect import inspect
from .output import print_status
from .predict import predict
from .reproduce import reproduce
from .train import train
from .update import update


@click.group(
    commands=[train, update, predict, evaluate, explain, export, cv, audit, inspect, reproduce],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="fastmll")
def cli() -> None:
    """Fast multi-label and soft-target neural networks for multicore CPUs."""


def _print_diagnostic(severity: str, message: object) -> None:
    print_status(f"{severity}: {' '.join(str(message).split())}")


def _exit_with_error(message: object, exit_code: int) -> NoReturn:
    _print_diagnostic("error", message)
    sys.exit(exit_code)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit codes: 1 for a data or runtime error, 2 for usage, 130 for SIGINT."""
    if arguments is None:
        # Called as the entry point, so process-wide settings are safe to change. Garbage
        # collection during imports and at exit would take half a second.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # the same encoding as output files
            sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            print_once = cache(partial(_print_diagnostic, "warning"))  # folds repeat them
            warnings.showwarning = lambda message, *_, **__: print_once(str(message))
            cli.main(arguments, "fastmll", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except MemoryError as error:
        _exit_with_error(f"out of memory. {error}", 1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error, 1)
    except (ValueError, ImportError) as error:
        _exit_with_error(error, 1)
