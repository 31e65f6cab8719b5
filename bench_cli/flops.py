"""The command `flops`, which counts a model's FLOPs."""

from pathlib import Path
from typing import Any, Literal

import click

from bench_cli.options import COUNT, json_option
from bench_cli.output import plain, print_json
from bench_core.catalogue import Catalogue, Model
from bench_core.config.locate import find_project
from bench_core.mfu.explain import describe_layers
from bench_core.mfu.flops import (
    CONVENTIONS,
    Convention,
    active_parameters,
    flops_per_sample,
    multiplied_weights,
    parameters,
)


@click.command()
@click.argument("model")
@click.option("--seq-len", type=COUNT, required=True, metavar="N", help="Tokens in a sequence.")
@click.option(
    "--convention",
    type=click.Choice([*CONVENTIONS, "maxtext"]),
    default="causal",
    show_default=True,
    help="How FLOPs are counted. maxtext is causal, less what MaxText's counter leaves out of a built-in model.",
)
@json_option
@click.pass_obj
def flops(
    root: Path | None, model: str, seq_len: int, convention: Convention | Literal["maxtext"], as_json: bool
) -> None:
    """Count the FLOPs of one training sample.

    MODEL is a model of the catalogue, or the path of a Hugging Face config.json.
    """
    found = Catalogue.load(find_project(root)).require_model(model)
    figures = _figures(found, seq_len, convention)
    if as_json:
        print_json({"model": found.name, "seq_len": seq_len, **figures, "architecture_source": found.source})
        return
    count = figures["flops_per_sample"]
    how = f"{figures['flops_convention']}, sequence {seq_len}"
    click.echo(f"{count:.6g} FLOPs a sample, {count / seq_len:.6g} a token ({how})")
    click.echo(plain(f"{found.name}, from {found.source}"))
    for kind in (figures["architecture"] or {}).get("layer_kinds", []):
        click.echo(f"  {describe_layers(kind)}")
    if found.maxtext_omits and convention == "causal":
        theirs = _figures(found, seq_len, "maxtext")["flops_per_sample"]
        click.echo(f"MaxText reports {theirs:.6g}, since its counter leaves out the {found.maxtext_omits}.")


def _figures(model: Model, seq_len: int, convention: Convention | Literal["maxtext"]) -> dict[str, Any]:
    shape = model.architecture
    if shape is None:
        count = round((model.flops_per_token or 0) * seq_len)
    elif convention == "maxtext":
        shape = shape.without(model.maxtext_omits or "")
        count = flops_per_sample(shape, seq_len)
    else:
        count = flops_per_sample(shape, seq_len, convention)
    return {
        "flops_convention": convention if shape else "given",
        "flops_per_sample": count,
        "flops_per_token": count // seq_len,
        "multiplied_weights": shape and multiplied_weights(shape),
        "active_parameters": shape and active_parameters(shape),
        "parameters": shape and parameters(shape),
        "architecture": shape and shape.dimensions(),
    }
