"""The command line. Commands import torch only when they run, so that help comes at once."""

import sys
from contextlib import redirect_stderr

import typer

from segtool.cli import bench, codec, denoise, evaluate, info, plane, reconstruct, segment, train
from segtool.cli.process import QuietStderr, explain, prepare_process, remarks_as_lines
from segtool.errors import UsageError

app = typer.Typer(
    help="Train a SegNet-style encoder-decoder on your pictures, run it, and time every layer.",
    epilog="Start with: segtool train FOLDER",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(train.train)
app.command()(reconstruct.reconstruct)
app.command()(denoise.denoise)
app.command()(segment.segment)
app.command()(plane.plane)
app.command()(evaluate.evaluate)
app.command()(codec.encode)
app.command()(codec.decode)
app.command()(codec.export)
app.command()(info.info)
app.add_typer(bench.app, name="bench")


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        with redirect_stderr(QuietStderr()), remarks_as_lines():
            app(arguments, prog_name="segtool")
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        from segtool.cli.output import say

        say("error", message)
        sys.exit(2 if isinstance(error, UsageError) else 1)
