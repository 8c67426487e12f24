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
    """Whether the colours follow a smooth path, as a microscope's green or ImageJ's fire do."""
    steps = np.diff(colours(colormap).astype(int), axis=0)
    reversals = sum(np.count_nonzero(np.diff(np.sign(one[one != 0]))) for one in steps.T)
    return len(steps) > 255 or bool(reversals <= 24 and steps.any(1).sum() >= 64)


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
