"""`pipeline score`."""

import click

from pipeline.commands.options import (
    applied_transform_option,
    coverage_distance_option,
    device_option,
    echo_json,
    example,
    json_option,
    mesh_options,
)
from pipeline.config import config_option, overlay, validated
from pipeline.stages.observe.settings import LabelSettings
from pipeline.terminal import TERMINAL


@click.command(epilog=example("pipeline score --mesh room.ply --points scan.ply --cameras transforms.json --json"))
@click.option("--mesh", required=True, metavar="FILE", help="The true surface: PLY, OBJ, STL, OFF or glTF.")
@click.option("--points", required=True, metavar="FILE", help="The reconstruction so far, in metres.")
@click.option("--cameras", required=True, metavar="FILE", help="The views, as nerfstudio's transforms.json.")
@applied_transform_option
@click.option("--completeness", type=click.Choice(["surface", "faces"]), default="surface", show_default=True)
@coverage_distance_option
@click.option(
    "--box", type=float, nargs=6, metavar="X Y Z X Y Z", help="Take the error only between these two corners."
)
@click.option("--check-alignment/--no-check-alignment", default=True, help="Refuse points that are off the mesh.")
@mesh_options
@device_option
@json_option
@config_option("score")
def command(
    mesh: str,
    points: str,
    cameras: str,
    applied_transform: str | None,
    box: tuple[float, ...] | None,
    device: str,
    as_json: bool,
    config: object,
    **values: object,
) -> None:
    """Run the oracle on your own mesh, points and cameras."""
    import numpy as np

    from pipeline.stages.score import score_files

    settings = validated(LabelSettings, overlay({}, values | {"target": {"box": box and (box[:3], box[3:])}}), "score")
    scores = score_files(mesh, points, cameras, settings, device, applied_transform, TERMINAL)
    if as_json:
        echo_json({name: np.asarray(value).tolist() for name, value in vars(scores).items()})
        return
    click.echo(
        f"{'view':>6} {'RRI':>9} {'accuracy m²':>13} {'completeness m²':>16} {'pixels':>8} {'coverage gain m²':>17}"
    )
    click.echo(f"{'before':>6} {'':>9} {scores.accuracy_before:13.6g} {scores.completeness_before:16.6g}")
    rows = zip(
        scores.rri,
        scores.accuracy_after,
        scores.completeness_after,
        scores.valid_pixels,
        scores.coverage_gain,
        strict=True,
    )
    for view, (rri, accuracy, completeness, pixels, gain) in enumerate(rows):
        click.echo(f"{view:6} {rri:9.5f} {accuracy:13.6g} {completeness:16.6g} {pixels:8} {gain:17.3f}")
    click.echo(f"The best view is {scores.rri.argmax()}." if scores.rri.max() > 0 else "No view lowers the error.")
