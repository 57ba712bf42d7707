"""One adapter for each contender.

`fit(X, Y, job)` trains from scratch and returns a function from rows to scores.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    hidden: tuple[int, ...]
    epochs: int
    batch: int = 1
    loss: str = "bpmll"
    solver: str = ""  # by default "per-sample" SGD on tanh units for BP-MLL, or "adam" on ReLUs
    dropout: float = 0.0  # of the hidden units
    by_batch: bool = (
        False  # for a peer: one mask for each batch, and a step on the kept units alone
    )

    @property
    def per_sample(self):
        return self.solver == "per-sample" or (not self.solver and self.loss == "bpmll")

    @property
    def rate(self):
        return 0.05 if self.per_sample else 0.002

    @property
    def decay(self):
        return 0.002 if self.per_sample else 0.0
