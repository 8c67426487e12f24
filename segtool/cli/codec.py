"""segtool encode, decode and export"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from segtool.cli import early, options
from segtool.errors import UsageError
from segtool.images.formats.suffixes import chosen_suffix


def encode(
    paths: options.Paths,
    out: options.Out,
    model: options.Model = Path("builtin:compact"),
    psnr: options.Psnr = None,
    max_error: options.MaxError = None,
    latent_only: Annotated[
        bool, Option("--latent-only", help="Write only an autoencoder's latent, for other tools.")
    ] = False,
    timings: options.Timings = False,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Compress pictures, exactly or to a given quality."""
    early.check_aim(psnr, max_error)
    early.check_job(model, paths, out, force, ".safetensors")

    from segtool.cli.processing import COMPARED, Processing, loaded
    from segtool.storage.model_file import identify

    asked: Any = {"strip": strip, "psnr": psnr, "max_error": max_error}
    asked["comparisons"] = COMPARED * (not timings)
    predictor = loaded("encode", model, (device, threads, precision), **asked)
    settings: Any = identify(predictor.network), latent_only, *["strip"] * strip
    if compressor := predictor.compressor:
        if latent_only:
            raise UsageError(
                "--latent-only needs --model with an autoencoder: a codec has no latent"
            )
        files = Processing(compressor, paths, out, force, (settings, psnr, max_error))
        return files.run_and_report(compressor.encode, "Encoding", predictor, timings, json)
    if timings:
        raise UsageError("--timings is for a codec. `reconstruct` has it for any model")
    codec = predictor.codec
    files = Processing(codec, paths, out, force, settings)
    files.run(lambda job: codec.encode(job, latent_only), "Encoding")
    return files.report(json)


def decode(
    paths: Annotated[list[Path], Argument(help="Codes that `encode` wrote, or folders of them.")],
    out: options.Out,
    model: Annotated[
        Path | None, Option(help="Default: the built-in one, or the copy beside the codes.")
    ] = None,
    plane: Annotated[
        int | None, Option(min=1, metavar="N", help="Only that plane of a stack, from 1.")
    ] = None,
    format: options.Format = None,
    quality: options.Quality = None,
    timings: options.Timings = False,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Turn codes back into pictures."""
    from segtool.storage.kinds import find_codes

    # Each code says what its picture's extension is, so only a named file can be checked now.
    known = bool(out.suffix) and not out.is_dir()
    early.check_job(model, paths, out, force or not known, chosen_suffix(format), find_codes)

    from segtool.cli.processing import Processing, Timed, options_of
    from segtool.devices import choose_device
    from segtool.inference.decoding import Decoder

    asked = options_of(format=format, quality=quality, strip=strip)
    decoder = Decoder(model, asked, plane, (choose_device(device, threads), precision))
    files = Processing(decoder, paths, out, force, ("decode", plane, quality, strip), find_codes)
    if timings:
        coder = decoder.coder_for(files.plan.jobs[0].source)
        return files.run_and_report(
            decoder.decode, "Decoding", Timed(coder.mender, coder), True, json
        )
    made = files.run(decoder.decode, "Decoding")
    return files.report(json, **({} if files.plan.journal else vars(made[0])))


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

    if (network := load(model)).architecture.odds:
        raise UsageError("a codec cannot be exported: only segtool reads and writes its files")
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
