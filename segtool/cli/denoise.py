"""segtool denoise"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from segtool.cli import early, options
from segtool.errors import UsageError
from segtool.images.formats.suffixes import chosen_suffix

_PRESET, _READY_MADE, _STEPS = "self-denoise", Path("builtin:denoise"), 600


def denoise(
    paths: options.Paths,
    out: options.Out,
    minutes: Annotated[
        float | None,
        Option(callback=options.positive, metavar="M", help="Adapt for this long."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=0, metavar="N", help=f"Adapt for this many steps, or 0. Default: {_STEPS}."),
    ] = None,
    model: Annotated[Path | None, Option(help="Use this denoiser, and learn nothing.")] = None,
    strength: options.Strength = 1.0,
    format: options.Format = None,
    quality: options.Quality = None,
    compare: options.Compare = False,
    strip: options.Strip = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Remove noise, with a model that adapts to your pictures."""
    if minutes and steps is not None:
        raise UsageError("give --minutes or --steps, not both")
    if model and (minutes or steps):
        raise UsageError(f"give --{'minutes' if minutes else 'steps'} or --model, not both")
    model = model or (_READY_MADE if steps == 0 else None)
    steps = None if minutes else steps or _STEPS
    early.check_job(model, paths, out, force, chosen_suffix(format))

    from segtool.cli import output
    from segtool.cli.live import training_display
    from segtool.cli.processing import Processing, loaded, options_of, settings_of
    from segtool.config.file import load_config
    from segtool.devices import choose_device
    from segtool.storage.kinds import CHECKPOINT_FILE
    from segtool.storage.model_file import identify
    from segtool.tasks import task_of
    from segtool.training.request import Request
    from segtool.training.train import train

    asked: Any = {"strength": strength, "format": format, "quality": quality, "compare": compare}
    asked["strip"] = strip
    machine = device, threads, precision
    if model:
        files = Processing.of(
            predictor := loaded("denoise", model, machine, **asked), paths, out, force
        )
        files.run(predictor.write, "Writing", predictor.workers)
        return files.report(json, model=model)

    where = choose_device(device, threads)
    budget = minutes, steps
    config = load_config(_PRESET)
    head = task_of(config).head(config, options_of(**asked))
    files = Processing(head, paths, out, force, settings_of(budget, head.options))
    run, sources = files.plan.run_folder(budget), tuple(job.source for job in files.plan.jobs)
    resume = (run / CHECKPOINT_FILE).exists()
    request = Request(
        sources, run, _PRESET, steps=steps, minutes=minutes, resume=resume, precision=precision
    )
    with training_display() as report:  # A file that cannot be read is named with the results.
        tell, alert = partial(output.say, "note"), partial(output.say, "warning")
        outcome = train(request, where, report, tell=tell, alert=alert)
    if outcome is None:
        return None
    if not outcome.finished:
        output.say("error", "interrupted: run the same command to carry on")
        sys.exit(1)
    predictor = loaded("denoise", run, machine, **asked)
    files.run(predictor.write, "Writing", predictor.workers, identify(predictor.network))
    advice = partial(output.line, f"For more pictures like these, add --model {run}", "dim")
    return files.report(json, advice, model=run)
