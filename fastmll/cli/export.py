"""`fastmll export`."""

from pathlib import Path

import click

from . import options
from .models import load_inference_model


@click.command(cls=options.Command)
@click.argument("model", type=options.INPUT_PATH)
@click.option("-o", "--output", type=options.OutputPath(), required=True, help="The output file.")
@click.option("--serving", is_flag=True, help="Write an inference-only model file instead of ONNX.")
@click.option(
    "--dtype",
    type=click.Choice(["float64", "float32"]),
    help="The ONNX input dtype.  [default: float64]",
)
def export(model: Path, output: Path, serving: bool, dtype: str | None) -> None:
    """Export a model to ONNX, or to a half-size model file for serving."""
    if output.suffix.lower() == (".onnx" if serving else ".safetensors") or (serving and dtype):
        raise click.UsageError(
            "a .safetensors file requires --serving; .onnx and --dtype are for ONNX only"
        )
    if serving:
        from ..estimators.loading import load_model

        load_model(model).save(output, serving=True)
    else:
        from ..model.export import export_onnx

        export_onnx(load_inference_model(model), output, dtype or "float64")
