"""A TIFF's colormap: either a tint for measurements, or the colours that its values stand for."""

import numpy as np

_ROWS_AT_ONCE = 1 << 14


def packed(colormap: np.ndarray, bits: int) -> bytes:
    """With an entry for each value of the type that holds that many bits."""
    table = np.zeros((3, 256 if bits <= 8 else 65536), "<u2")
    # Some programs write 8-bit colours where the standard has 16.
    table[:, : colormap.shape[1]] = colormap * (257 if colormap.max() < 256 else 1)
    return table.tobytes()


def table(colormap: bytes) -> np.ndarray:
    """(3, entries), uint16."""
    return np.frombuffer(colormap, "<u2").reshape(3, -1).astype(np.uint16)


def colours(colormap: bytes) -> np.ndarray:
    """(entries, 3), or (entries, 1) if all are grey; uint8."""
    rgb = (table(colormap).T >> 8).astype(np.uint8)
    return rgb if np.ptp(rgb, axis=1).any() else rgb[:, :1]


def is_tint(colormap: bytes) -> bool:
    """Whether the colours follow a path, smoothly as a microscope's green does, or in steps."""
    steps = np.diff(colours(colormap).astype(int), axis=0)
    reversals = sum(np.count_nonzero(np.diff(np.sign(one[one != 0]))) for one in steps.T)
    moves = np.asarray(steps.any(1))
    wide = np.count_nonzero(moves[:-1] & ~moves[1:])  # A picture's own palette repeats no colour.
    stepped = wide >= max(3, 0.75 * moves.sum())
    return len(steps) > 255 or bool(stepped or (reversals <= 24 and moves.sum() >= 64))


def nearest(pixels: np.ndarray, colormap: bytes, never: int | None) -> np.ndarray:
    """(H, W, 1): the entry closest to each pixel."""
    entries = colours(colormap).astype(np.float32)
    lengths = np.square(entries).sum(1)
    if never is not None:
        lengths[never] = np.inf
    rows = pixels.reshape(-1, pixels.shape[2])
    parts = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    chosen = [(lengths - part @ (2 * entries.T)).argmin(1).astype(np.uint8) for part in parts]
    return np.concatenate(chosen).reshape(*pixels.shape[:2], 1)


def in_use(pixels: np.ndarray, entries: np.ndarray) -> np.ndarray | None:
    """(entries, channels): the colour of each, if all of its pixels have the same."""
    found = np.zeros((int(entries.max()) + 1, pixels.shape[2]), pixels.dtype)
    found[entries] = pixels
    return found if np.array_equal(found[entries], pixels) else None
