"""Made-up pictures with what photographs lack: pure colours, hard edges, gradients and text."""

import string
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

COUNT, _SIDE = 32, 256
_LETTERS = list(string.ascii_letters + string.digits + ".,:/()-" + " " * 12)


@cache
def chart(number: int) -> np.ndarray:
    """(H, W, 3) bytes. The same number always gives the same picture."""
    rng = np.random.default_rng(number)

    def colour() -> tuple[int, ...]:
        pure, any_at_all = 255 * rng.integers(2, size=3), rng.integers(256, size=3)
        return tuple([pure, any_at_all, any_at_all[[0, 0, 0]]][rng.integers(3)].tolist())

    image = Image.fromarray(
        np.linspace(colour(), colour(), _SIDE).round().astype(np.uint8)[None].repeat(_SIDE, 0)
    )
    draw = ImageDraw.Draw(image)
    for _ in range(12):
        corner = rng.integers(-40, _SIDE, 2)
        box = [*corner.tolist(), *(corner + rng.integers(4, 150, 2)).tolist()]
        (draw.rectangle if rng.random() < 0.7 else draw.ellipse)(box, colour(), colour())
    top = 0
    while top < _SIDE:
        size, text = int(rng.integers(9, 24)), "".join(rng.choice(_LETTERS, 48))
        draw.text((int(rng.integers(-9, 80)), top), text, colour(), ImageFont.load_default(size))
        top += size + int(rng.integers(2, 12))
    return np.asarray(image)
