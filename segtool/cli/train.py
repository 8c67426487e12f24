"""segtool train"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from segtool.cli import early, options
from segtool.files import for_shell

if TYPE_CHECKING:
    from segtool.training.timings import StepTimes
    from segtool.training.train import Outcome


def train(
    paths: options.Paths,
    config: options.Config = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run folder. Default: runs/<the first path's name>."),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(callback=options.positive, metavar="M", help="Time budget. Default: 5."),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Step budget, for a repeatable run.")
    ] = None,
    targets: options.Targets = None,
    masks: options.Masks = None,
    objects: Annotated[
        bool, Option("--objects", help="Learn to tell the masks' objects apart.")
    ] = False,
    channel: options.Channel = None,
    ignore: options.Ignore = None,
    names: Annotated[
        str | None,
        Option(metavar="A,B,...", help="Of the classes, in order or as VALUE=NAME."),
    ] = None,
    init: Annotated[
        Path | None, Option(metavar="MODEL", help="Fine-tune this model, or this run folder's.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the checkpoint.")] = False,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, metavar="N", help="Default: 0.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a config key, as in train.crop=64."),
    ] = None,
    timings: Annotated[bool, Option("--timings", help="Show where a step's time goes.")] = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Train a model on your pictures."""
    from segtool.training.asked import Asked, usual_folder

    out = out or usual_folder(paths[0])
    settings = tuple(overrides or ())
    classes = tuple(name.strip() for name in names.split(",")) if names else ()
    budget = steps, minutes, seed, resume
    guides = masks, ignore, classes
    asked = Asked(
        tuple(paths),
        out,
        config,
        settings,
        targets,
        *budget,
        timings,
        init,
        *guides,
        precision,
        objects,
        channel,
    )
    early.check_run(asked)

    from segtool.cli import output
    from segtool.cli.live import training_display
    from segtool.devices import choose_device
    from segtool.training.request import Request
    from segtool.training.train import train

    with training_display() as report:
        outcome = train(
            Request(**vars(asked)),
            choose_device(device, threads),
            report,
            output.Problems(),
            partial(output.say, "note"),
            partial(output.say, "warning"),
        )
    if outcome is None:
        return
    command = ["train", *paths, "--out", out, "--resume"]
    if outcome.finished:
        verb, extra = outcome.follow_up
        command = [verb, outcome.held_out[0], "--model", out, "--out", out / "try", extra]
    following = for_shell("segtool", *command)
    if json:
        facts = {
            key: value for key, value in vars(outcome).items() if key not in ("metric", "follow_up")
        }
        facts[f"validation_{outcome.metric.key}"] = facts.pop("validation")
        output.print_json(facts | {"next": following})
    else:
        _summarise(outcome, following)
    if not outcome.finished:
        sys.exit(1)


def _summarise(outcome: "Outcome", following: str) -> None:
    from segtool.cli.output import line

    held_out = len(outcome.held_out) if outcome.metric.ranks else "none"
    unread = f", and {outcome.unread_images:,} not reached" * bool(outcome.unread_images)
    if outcome.timings:
        _show_timings(outcome.timings)
    line(
        f"{'Trained' if outcome.finished else 'Interrupted after'} {outcome.steps:,} steps in "
        f"{outcome.seconds:.0f} s ({outcome.images_per_second:,.0f} crops/s); pictures: "
        f"{outcome.training_images:,} for training, {held_out} held out{unread}."
    )
    if outcome.validation is not None and (metric := outcome.metric).ranks:
        line(f"Best validation {metric.name}: {outcome.validation:.2f} {metric.unit}")
    line(f"The model, metrics.json, curve.png and preview.png are in {outcome.run}")
    line()
    line("Next:" if outcome.finished else "To carry on:")
    line(f"  {following}", "bold")


def _show_timings(timings: "StepTimes") -> None:
    from segtool.cli.output import line
    from segtool.tables import bar, show, table

    total = sum(timings.phases_ms.values())
    rows = table("step", "ms", "share", "")
    rows.columns[-1].justify = "left"

    def add(name: str, ms: float, style: str = "") -> None:
        rows.add_row(name, f"{ms:.2f}", f"{ms / total:.0%}", bar(ms / total, 20), style=style)

    for phase, ms in timings.phases_ms.items():
        add(phase, ms, "bold")
        for layer in timings.layers:
            if f"{phase}_ms" in layer:
                add(f"  {layer['name']}", layer[f"{phase}_ms"])
    rows.add_row("total", f"{total:.2f}", style="bold")
    show(rows)
    line()
