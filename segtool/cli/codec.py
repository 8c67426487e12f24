"""segtool encode, decode and export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segtool.cli import options


def encode(
    path: Annotated[Path, Argument(help="A picture, or a folder of them.")],
    model: options.Model,
    out: Annotated[Path, Option(help="A file for one picture. Otherwise a folder.")],
    latent_only: Annotated[
        bool, Option("--latent-only", help="Write only the latent, as features for other tools.")
    ] = False,
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Store a picture's code: its latent and its switches."""
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.inference.codec import encode, require_code
    from segtool.inference.jobs import plan_jobs
    from segtool.model.file import load, model_path

    network = load(model).to(choose_device(device, threads))
    require_code(network)
    problems, protected = output.Problems(), [model_path(model)]
    plan = plan_jobs(
        [path], out, lambda _: ".safetensors", force=force, protected=protected, warn=problems
    )
    work = plan.run(lambda job: encode(network, job, latent_only), problems)
    results = list(output.progress(work, len(plan.jobs), "Encoding"))
    if json:
        output.print_json({"images": results, "failed": problems.messages})
    elif results:
        rows = output.table("wrote", "latent shape", "bits per pixel: latent", "switches", "file")
        for result in results:
            rates = (f"{rate:.1f}" for rate in result.bits_per_pixel.values())
            rows.add_row(
                output.plain(result.output), output.dimensions(result.latent_shape), *rates
            )
        output.show(rows)
    problems.exit_if_any()


def decode(
    file: Annotated[Path, Argument(help="A code that `encode` wrote.")],
    model: options.Model,
    out: Annotated[Path, Option(metavar="IMAGE", help="The picture to write.")],
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Turn a code into the picture that `reconstruct` gives."""
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.files import check_outputs
    from segtool.inference.codec import decode
    from segtool.inference.jobs import Job
    from segtool.model.file import load, model_path

    check_outputs([out], [file, model_path(model)], force)
    height, width = decode(load(model).to(choose_device(device, threads)), Job(file, out)).size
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
    from segtool.cli import output
    from segtool.files import check_outputs, require_suffix, write_file
    from segtool.model.file import load, model_path
    from segtool.model.onnx_graph import OPSET, to_onnx

    require_suffix(out, ".onnx")
    check_outputs([out], [model_path(model)], force)
    network = load(model)
    write_file(out, to_onnx(network))
    channels = network.config.model.channels
    if json:
        output.print_json({"output": out, "opset": OPSET, "channels": channels})
    else:
        output.line(f'Wrote {out}: "image" to "output", float32 (N, {channels}, H, W) in 0..1')
