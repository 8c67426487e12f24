"""segtool reconstruct"""

from typing import Annotated, Any

from typer import Option

from segtool.cli import early, options
from segtool.images.formats.suffixes import chosen_suffix


def reconstruct(
    paths: options.Paths,
    model: options.Model,
    out: options.Out,
    strength: options.Strength = 1.0,
    format: options.Format = None,
    quality: options.Quality = None,
    compare: options.Compare = False,
    timings: Annotated[bool, Option("--timings", help="Show each layer's time.")] = False,
    tile: options.Tile = None,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Reconstruct or denoise pictures with a trained model."""
    early.check_job(model, paths, out, force, chosen_suffix(format))

    from segtool.cli import output
    from segtool.cli.processing import Processing, loaded
    from segtool.stopwatch import Clock, Recorder

    asked: Any = {"strength": strength, "format": format, "quality": quality, "compare": compare}
    asked["strip"] = strip
    predictor = loaded("reconstruct", model, (device, threads, precision), tile, **asked)
    files, network = Processing.of(predictor, paths, out, force), predictor.network
    recorder = Recorder(network, Clock(network.device, delays=False)) if timings else None
    workers = 1 if recorder else predictor.workers
    made = files.run(lambda job: predictor.write(job, recorder), "Writing", workers)
    if not (recorder and recorder.calls and made):
        return files.report(json, timings=None)
    from segtool.bench.grouping import grouped
    from segtool.bench.layer_table import show_layers
    from segtool.bench.layers import recorded_profile

    shape = 1, network.architecture.channels, made[-1].height, made[-1].width
    profile = recorded_profile(recorder, sum(r.model_ms for r in made), shape, network.device)

    def show_timings() -> None:
        output.line()
        show_layers(grouped(profile))

    return files.report(json, show_timings, timings=profile)
