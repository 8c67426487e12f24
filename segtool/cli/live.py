"""Training progress: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from segtool.cli.output import ERRORS
from segtool.training.loop import Progress

_LOG_SECONDS = 10


@contextmanager
def training_display() -> Iterator[Callable[[Progress], None]]:
    screen, logged = ERRORS, -math.inf

    def log(progress: Progress) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_SECONDS or progress.done >= 1:
            screen.print(_describe(progress), soft_wrap=True)
            logged = time.monotonic()

    if not screen.is_terminal:
        yield log
        return
    with Live(
        Text("Reading pictures..."),
        console=screen,
        auto_refresh=False,
        transient=True,
        redirect_stderr=False,
    ) as live:
        live.refresh()

        def draw(progress: Progress) -> None:
            done = ProgressBar(1, progress.done, width=min(screen.width, 80))
            live.update(
                Group(Text(_describe(progress), no_wrap=True, overflow="ellipsis"), done),
                refresh=True,
            )

        yield draw


def _describe(p: Progress) -> str:
    scored = p.metric.ranks and p.validation is not None
    held_out = f" (held out {p.validation:.1f})" if scored else ""
    minutes, seconds = divmod(round(p.seconds_left), 60)
    return (
        f"step {p.step:,}  loss {p.loss:.2e}  "
        f"{p.metric.name} {p.score:.1f} {p.metric.unit}{held_out}  "
        f"{p.images_per_second:,.0f} crops/s  {minutes}:{seconds:02} left"
    )
