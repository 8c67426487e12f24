"""segtool encode, decode and export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segtool.cli import early, options
from segtool.errors import UsageError


def encode(
    path: Annotated[Path, Argument(help="A picture, or a folder of them.")],
    model: options.Model,
    out: options.Out,
    latent_only: Annotated[
        bool, Option("--latent-only", help="Write only the latent, as features for other tools.")
    ] = False,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Store a picture's code: its latent and its switches."""
    early.check_job(model, [path], out, force, ".safetensors")

    from segtool.cli.processing import Processing, loaded
    from segtool.storage.model_file import identify

    predictor = loaded("encode", model, (device, threads, precision), strip=strip)
    codec, settings = (
        predictor.codec,
        (identify(predictor.network), latent_only, *["strip"] * strip),
    )
    files = Processing(codec, [path], out, force, settings)
    files.run(lambda job: codec.encode(job, latent_only), "Encoding")
    files.report(json)


def decode(
    file: Annotated[Path, Argument(help="A code that `encode` wrote.")],
    model: options.Model,
    out: Annotated[Path, Option(metavar="IMAGE", help="The picture to write.")],
    quality: options.Quality = None,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Turn a code into the picture that `reconstruct` gives."""
    from segtool.storage.outputs import guard

    if file.is_dir():
        raise UsageError(f"{file} is a folder, and decode takes one code file")
    early.check_model(model)
    guard([out], [file], force)

    from segtool.cli import output
    from segtool.cli.processing import loaded
    from segtool.inference.jobs import Job

    predictor = loaded("decode", model, (device, threads, precision), quality=quality, strip=strip)
    predictor.head.check(out)
    height, width = predictor.codec.decode(Job(file, out)).size
    if json:
        output.print_json({"output": out, "width": width, "height": height})
    else:
        output.line(f"Wrote {out} ({width}x{height})")


def export(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Write a model as ONNX, with free batch, height and width."""
    from segtool.files import require_suffix, write_file
    from segtool.storage.outputs import guard

    require_suffix(out, ".onnx")
    guard([out], [], force)
    early.check_model(model)

    from segtool.cli import output
    from segtool.model.onnx_graph import to_onnx
    from segtool.model.onnx_steps import OPSET
    from segtool.storage.model_file import load

    network = load(model)
    write_file(out, to_onnx(network))
    config = network.config
    channels, outputs = config.model.channels, config.model.output_channels
    classes = [each.name for each in config.masks.classes]
    if json:
        facts = {
            "classes": classes,
            "output": out,
            "opset": OPSET,
            "channels": channels,
            "output_channels": outputs,
        }
        output.print_json(
            facts | {"input_ranges": config.input.ranges, "output_ranges": config.output.ranges}
        )
        return
    output.line(
        f'Wrote {out}: float32 "image" (N, {channels}, H, W) to "output" (N, {outputs}, H, W)'
    )
    if classes:
        output.line(
            f'"output" scores each class, and the highest wins: {", ".join(classes)}', "dim"
        )
    for side, ranges in ("image", config.input.ranges), ("output", config.output.ranges):
        for dtype, (black, white) in ranges.items():
            output.line(f'In "{side}", 0 to 1 stands for {dtype} {black:g} to {white:g}.', "dim")
