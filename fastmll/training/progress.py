"""Reporting the progress of training to observers, which may stop it."""

import contextlib
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ..engines import step_observer
from ..io.text import replace_unprintable
from ..parallel import is_inside_thread_scope

BAR_DELAY_SECONDS = 1.5
BAR_REFRESH_SECONDS = 0.1


class Observer:
    """Receives the events of all tasks, one at a time, on the threads that train."""

    needs_every_epoch = True  # or else several short epochs may be reported together

    def begin_task(self, task: TrainingTask) -> None:
        pass

    def begin_epoch(self, task: TrainingTask) -> None:
        pass

    def end_epoch(self, task: TrainingTask, build_model: Callable[[], Any]) -> bool:
        """Return True to stop the task."""
        return False

    def end_task(self, task: TrainingTask) -> None:
        pass


@dataclass(frozen=True)
class Monitor:
    observers: Sequence[Observer] = ()
    build_model: Any = None  # makes a model of one partly trained scorer
    fold: int | None = None  # the inner fold that is being trained
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def needs_every_epoch(self) -> bool:
        return any(observer.needs_every_epoch for observer in self.observers)

    def notify_observers(self, event: str, *arguments: Any) -> bool:
        """Return whether any observer asks to stop."""
        with self.lock:
            responses = [getattr(observer, event)(*arguments) for observer in self.observers]
        return any(responses)

    def start_task(self, name: str, max_epochs: int = 0, previous_epochs: int = 0) -> TrainingTask:
        name = name if self.fold is None else f"fold {self.fold + 1}, {name}"
        self.notify_observers(
            "begin_task", task := TrainingTask(self, name, max_epochs, previous_epochs)
        )
        return task


@dataclass(eq=False)
class TrainingTask:
    """One sequence of epochs, or a step that has none."""

    monitor: Monitor
    name: str
    max_epochs: int
    previous_epochs: int  # of the same weights, before this task
    completed_epochs: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # of the latest epoch
    is_stopped: bool = False  # by an observer
    is_finished: bool = False

    def begin_epoch(self) -> None:
        self.monitor.notify_observers("begin_epoch", self)

    def end_epoch(
        self, metrics: dict[str, float], build_scorer: Callable[[], Any], count: int = 1
    ) -> bool:
        """Report `count` more epochs, and return whether training should continue."""
        self.completed_epochs += count
        self.metrics = metrics
        self.is_stopped = self.monitor.notify_observers(
            "end_epoch", self, lambda: self.monitor.build_model(build_scorer())
        )
        return self.completed_epochs < self.max_epochs and not self.is_stopped

    def mark_finished(self) -> None:
        self.is_finished = True
        self.monitor.notify_observers("end_task", self)

    def __str__(self) -> str:
        if not self.metrics:
            return self.name
        metrics = ", ".join(f"{name} {value:.5f}" for name, value in self.metrics.items())
        return f"{self.name}, epoch {self.previous_epochs + self.completed_epochs}: {metrics}"


class EpochLogger(Observer):
    """Prints a line for each epoch of the model's own scorers on standard error."""

    def end_epoch(self, task: TrainingTask, build_model: Callable[[], Any]) -> bool:
        if task.monitor.fold is None:
            sys.stderr.write(f"{task}\n")
        return False


class TerminalBar(Observer):
    """One line on standard error, which its own thread draws once the work has lasted a while."""

    needs_every_epoch = False

    def __init__(self, title: str) -> None:
        self.title = title
        self.is_closed = threading.Event()
        self._tasks: list[TrainingTask] = []  # that run concurrently
        self._step_fraction = 0.0  # of an epoch, or else of a pass over partitions

    def set_step_fraction(self, fraction: float) -> None:
        self._step_fraction = fraction % 1

    def begin_task(self, task: TrainingTask) -> None:
        is_idle = all(other.is_finished for other in self._tasks)
        self._tasks = [task] if is_idle else [*self._tasks, task]

    def draw_until_closed(self) -> None:
        start = time.monotonic()
        if self.is_closed.wait(BAR_DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        # Redirected output is printed above the bar. A pipe must keep its own.
        redirect = _is_terminal(sys.stdout)
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=redirect
        ) as live:
            while not self.is_closed.wait(BAR_REFRESH_SECONDS):
                live.update(self._render_line(time.monotonic() - start), refresh=True)

    def _render_line(self, seconds: float) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        running = [task for task in self._tasks if not task.is_finished]
        remaining = sum(task.max_epochs - task.completed_epochs for task in running)
        total = sum(task.max_epochs for task in self._tasks)
        line = Table.grid(Column(width=20), Column(), Column(no_wrap=True), padding=(0, 1))
        completed = total - remaining + self._step_fraction
        if not remaining:
            total, completed = 1, self._step_fraction
        line.add_row(
            ProgressBar(total, completed, width=20, pulse=not (remaining or completed)),
            f"{seconds:.0f}s",
            replace_unprintable(str(running[0]) if running else self.title),
        )
        return line


def _is_terminal(stream: Any) -> bool:
    try:
        return stream.isatty()
    except AttributeError, ValueError:  # None, a minimal writer, or a closed file
        return False


_open_bar: ContextVar[TerminalBar | None] = ContextVar("open_bar", default=None)


@contextlib.contextmanager
def show_progress(title: str) -> Iterator[list[Observer]]:
    """Yield a progress bar if standard error is a terminal. A nested block shares the bar.

    Fits that run side by side, on threads or in worker processes, would overwrite each other's
    bars, and get none.
    """
    if bar := _open_bar.get():
        bar.title = title
        yield [bar]
    elif (
        not _is_terminal(sys.stderr)
        or threading.current_thread() is not threading.main_thread()
        or multiprocessing.parent_process()
        or is_inside_thread_scope()
    ):
        yield []
    else:
        token = _open_bar.set(bar := TerminalBar(title))
        (thread := threading.Thread(target=bar.draw_until_closed, daemon=True)).start()
        try:
            with step_observer.set(bar.set_step_fraction):
                yield [bar]
        finally:
            bar.is_closed.set()
            thread.join()
            _open_bar.reset(token)
