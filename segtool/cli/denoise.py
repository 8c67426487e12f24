"""segtool denoise"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from segtool.cli import options
from segtool.cli.reconstruct import Paths, Results
from segtool.errors import UsageError

_PRESET, _MINUTES = "self-denoise", 1.0


def denoise(
    paths: Paths,
    out: options.Out,
    minutes: Annotated[
        float | None,
        Option(callback=options.positive, metavar="M", help="How long to learn. Default: 1."),
    ] = None,
    model: Annotated[Path | None, Option(help="Use this denoiser, and learn nothing.")] = None,
    strength: options.Strength = 1.0,
    format: options.Format = None,
    quality: options.Quality = None,
    compare: options.Compare = False,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Learn the noise of your pictures from themselves, and take it off."""
    if minutes and model:
        raise UsageError("give --minutes or --model, not both")

    from segtool.cli import output
    from segtool.cli.live import training_display
    from segtool.devices import choose_device
    from segtool.inference.predictor import Predictor
    from segtool.storage.model_file import identify, load
    from segtool.storage.run_folder import CHECKPOINT_FILE
    from segtool.training.request import Request
    from segtool.training.train import train

    where, budget = choose_device(device, threads), minutes or _MINUTES
    given = Predictor(load(model)) if model else None
    if given and given.task.faithful:
        raise UsageError(f"{model} reconstructs, and takes no noise off: leave out --model")
    source = identify(given.network) if given else budget
    results = Results(paths, out, format, quality, compare, force, settings=(source, strength))
    if model is None:
        model = results.plan.run_folder(budget)
        resume = (model / CHECKPOINT_FILE).exists()
        sources = tuple(job.source for job in results.plan.jobs)
        request = Request(
            sources, model, _PRESET, minutes=budget, resume=resume, precision=precision
        )
        with training_display() as report:  # A file that cannot be read is named with the results.
            tell, alert = partial(output.say, "note"), partial(output.say, "warning")
            outcome = train(request, where, report, tell=tell, alert=alert)
        if outcome is None:
            return
        if not outcome.finished:
            output.say("error", "interrupted: run the same command to carry on")
            sys.exit(1)
    results.make(Predictor(load(model).to(where), strength=strength, precision=precision))
    results.report(json, model=model)
    if not (json or given):
        output.line(f"For more pictures like these, add --model {model}", "dim")
    results.problems.exit_if_any()
