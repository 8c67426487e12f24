"""segtool bench"""

import typer

from segtool.cli.bench import layers, model, ops

app = typer.Typer(help="Time layers, ops or a whole model.", no_args_is_help=True)
app.command()(layers.layers)
app.command()(ops.ops)
app.command()(model.model)
