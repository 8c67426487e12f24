"""segtool plane"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segtool.cli import options


def plane(
    path: Annotated[Path, Argument(help="A picture or stack.")],
    number: Annotated[int, Argument(min=1, help="Of the plane, from 1.")] = 1,
    channel: options.Channel = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: NAME.planeN.png, in this folder.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Export one plane as a PNG, to paint a mask on."""
    from segtool.files import require_suffix
    from segtool.storage.outputs import guard

    usual = Path(f"{path.stem.removesuffix('.ome')}.plane{number}.png")
    require_suffix(out := out or usual, ".png")
    guard([out], [path], force)

    from segtool.cli.output import line
    from segtool.config.file import with_mask_options
    from segtool.config.tables import Config
    from segtool.images.formats.read import ImageFile
    from segtool.images.formats.write import write_picture
    from segtool.images.viewing import to_paint_on

    wanted = with_mask_options(Config(), None, channel).masks.channel
    write_picture(out, to_paint_on(ImageFile(path), number, wanted))
    line(f"Wrote {out}. Paint on a new layer, and save that alone as masks/{usual}")
