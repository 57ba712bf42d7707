"""`fastmll reproduce`."""

from pathlib import Path

import click

from . import options
from .output import make_progress_bar, print_json, print_table


@click.command(cls=options.Command)
@click.option(
    "--extensions", is_flag=True, help="Compare BP-MLL with its extensions on the same folds."
)
@options.make_plot_option("the global error and the three metrics per epoch")
@options.seed
@options.jobs
@options.as_json
def reproduce(
    extensions: bool, plot: Path | None, seed: int, jobs: int | None, as_json: bool
) -> None:
    """Reproduce the yeast experiment of Zhang and Zhou (2006)."""
    from .. import experiments
    from ..datasets import load_yeast

    dataset = load_yeast()
    results, curves = {}, {}
    bpmll_settings = experiments.make_bpmll_settings(dataset)
    settings = (
        bpmll_settings[:1] + experiments.make_extension_settings()
        if extensions
        else bpmll_settings + experiments.make_classic_settings(dataset)
    )
    plotted_settings = bpmll_settings if plot else []
    with make_progress_bar(len(settings) + len(plotted_settings), "yeast, 10 folds") as progress:
        for setting in settings:
            results[setting.name] = experiments.run_setting(setting, dataset, seed, jobs)
            progress.update(1)
        for setting in plotted_settings:
            curves[setting.name] = experiments.compute_learning_curves(setting, dataset, seed, jobs)
            progress.update(1)
    if plot:
        from ..plots import plot_experiment

        plot_experiment(plot, curves)

    rows = {}
    for name, _, published in settings:
        result = results[name]
        rows[name] = {m: (result.mean[m], result.std[m]) for m in experiments.METRICS}
        if published:
            rows[f"{name} (published)"] = dict(zip(experiments.METRICS, published, strict=True))
    if as_json:
        records = {
            name: {metric: {"mean": mean, "std": std} for metric, (mean, std) in row.items()}
            for name, row in rows.items()
        }
        print_json(records)
    else:
        table_rows = [
            [
                "  published" if name.endswith("(published)") else name,
                *(f"{mean:.3f} ± {std:.3f}" for mean, std in row.values()),
            ]
            for name, row in rows.items()
        ]
        print_table(["yeast, 10 folds", "Hamming loss", "one-error", "ranking loss"], table_rows)
