"""Finding the classes in a set of masks, and reading a mask as labels of those classes."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segtool.config.fitted import MOST_CLASSES, Swatch
from segtool.config.tables import MasksConfig
from segtool.errors import SegtoolError
from segtool.files import for_shell
from segtool.images.masks.blur import (
    COLUMNS,
    PIXELS,
    evidence,
    is_blurred,
    nearest_of,
    snapped,
    true_marks,
)
from segtool.images.masks.read import Mask, colour_text

_KEPT_MARKS = 1024
_SPARSE = 0.25  # Masks that label less of their pictures count as strokes.
_COMPACT = 3  # An object is at most this many times as spread out as a disc is.
_MANY_OBJECTS, _FEW_OBJECTS = 9, 5
_OBJECTS = (
    "add --objects to tell them apart, or --set masks.objects=true to learn them as one class"
)


class Census(NamedTuple):
    """Of one plane's commonest marks, less the one that is ignored."""

    path: Path
    dtype: str
    form: str
    looks: np.ndarray
    numbers: np.ndarray
    entries: np.ndarray | None
    evidence: np.ndarray
    doubled: bool
    lumps: int
    """How many marks there are besides one, if each of those is one small lump."""
    ignored: Swatch | None
    labelled: float
    """The share of the plane that is."""


def take_census(mask: Mask, dtype: str, ignore: int | str | None) -> Census:
    ignored, entries = mask.marked(ignore), mask.entries
    kept = np.flatnonzero(~ignored)
    kept = kept[(-mask.counts[kept]).argsort(kind="stable")[:_KEPT_MARKS]]
    form = "palette" if entries is not None else "colours" if mask.colour else "values"
    swatch = None
    if ignored.any():
        at = ignored.argmax()
        swatch = Swatch(**_keys(form, mask.looks[at], None if entries is None else entries[at]))
    return Census(
        mask.path,
        dtype,
        form,
        mask.looks[kept],
        mask.numbers[kept],
        None if entries is None else entries[kept],
        evidence(mask)[kept],
        mask.doubled,
        _lumps(mask),
        swatch,
        mask.counts[~ignored].sum() / mask.places.size,
    )


def find_classes(planes: list[Census], given: MasksConfig) -> dict[str, Any]:
    """The keys of `MasksConfig` that follow from the masks."""
    if given.objects is None and _number_objects(planes):
        raise SegtoolError(
            f"{max(planes, key=lambda plane: plane.lumps).path} seems to give each object a "
            f"number of its own: {_OBJECTS}, or masks.objects=false if the numbers are classes"
        )
    by_number = given.objects or any(plane.doubled for plane in planes)
    parts = [_keyed(plane, by_number, bool(given.objects)) for plane in planes]
    looks, places = np.unique(np.concatenate(parts), axis=0, return_inverse=True)
    places, table = places.ravel(), np.zeros((len(looks), len(COLUMNS)))
    np.add.at(table, places, np.concatenate([plane.evidence for plane in planes]))
    unlabelled = next((plane.ignored for plane in planes if plane.ignored), None)
    marks, pixels = np.arange(len(looks)), table[:, PIXELS]
    if blurred := is_blurred(looks, table):
        marks = np.sort(true_marks(looks, table))
        pixels = np.bincount(nearest_of(looks[marks], looks), pixels).astype(float)
    _require_classes(looks[marks], planes, given, blurred)

    entries = None if by_number else _shared_palette(planes, places, marks)
    rgb = 2 * sum(plane.form == "colours" for plane in planes) > len(planes) and not by_number
    coloured = rgb or np.ptp(looks[marks], axis=1).any()
    form = "palette" if entries else "colours" if coloured else "values"
    swatches = [_keys(form, looks[mark], entries and entries[mark]) for mark in marks.tolist()]
    if unlabelled and not (
        form == "palette" and unlabelled.colour and unlabelled.value is not None
    ):
        grey = unlabelled.value if by_number else unlabelled.look[0]
        look = np.array(unlabelled.look if form == "colours" else [grey or 0] * 3)
        unlabelled = None if form == "palette" else Swatch(**_keys(form, look, None))
    order = sorted(range(len(marks)), key=lambda i: swatches[i].get("value", 0))
    names = _names([Swatch(**swatches[i]) for i in order], given.names)
    classes = [
        swatches[i] | {"name": name, "pixels": int(pixels[i])}
        for i, name in zip(order, names, strict=True)
    ]
    return {
        "classes": classes,
        "form": form,
        "dtype": np.result_type(*{p.dtype for p in planes}).name if form == "values" else "uint8",
        "unlabelled": unlabelled and unlabelled.model_dump(),
        "snapped": blurred,
        "sparse": bool(np.mean([plane.labelled for plane in planes]) < _SPARSE),
    }


def labels_of(mask: Mask, config: MasksConfig) -> np.ndarray:
    """(height, width), uint8: each pixel's class, counted from 1, or 0 if it has none."""
    classes, ignored = config.classes, mask.marked(config.ignore)
    if config.objects:
        return mask.spread(np.where(ignored, 0, 1 + _are_objects(mask)).astype(np.uint8), 0)
    looks = np.array([each.look for each in classes], float)
    matches = [] if mask.doubled else [np.asarray((mask.looks[:, None] == looks).all(2))]
    # Two palettes may hold the same colours in any order, so their entries prove nothing.
    if mask.entries is None or config.form == "values":
        values = [np.nan if each.value is None else each.value for each in classes]
        matches.append(mask.numbers[:, None] == values)
    for match in matches:
        if (match.any(1) | ignored).all():
            return mask.spread(np.where(ignored, 0, 1 + match.argmax(1)).astype(np.uint8), 0)
    if config.snapped or is_blurred(mask.looks, evidence(mask)):
        labels = snapped(mask, np.concatenate([looks, mask.looks[ignored]]))
        return np.where(labels > len(classes), 0, labels).astype(np.uint8)
    known = matches[0].any(1) | ignored if matches else ignored
    stranger = mask.describe(int(np.where(known, 0, mask.counts).argmax()))
    raise SegtoolError(
        f"{mask.path} holds {stranger}, which is none of the model's classes: if it marks "
        f"unlabelled pixels, add --ignore {for_shell(stranger)}"
    )


def _are_objects(mask: Mask | Census) -> np.ndarray:
    """All marks but the number 0, or black where there are only colours."""
    return np.asarray(mask.numbers != 0)


def _keyed(plane: Census, by_number: bool, objects: bool) -> np.ndarray:
    if objects:
        return np.outer(_are_objects(plane), np.ones(3))
    if not by_number:
        return plane.looks
    return np.where(np.isnan(plane.numbers)[:, None], plane.looks, plane.numbers[:, None])


def _keys(form: str, look: np.ndarray, entry: Any) -> dict[str, Any]:
    if form == "values":
        return {"value": int(look[0])}
    return {"colour": colour_text(look)} | ({"value": int(entry)} if form == "palette" else {})


def _shared_palette(
    planes: list[Census], places: np.ndarray, marks: np.ndarray
) -> dict[int, int] | None:
    """Each mark's entry, if it has the same one in every file."""
    if any(plane.entries is None for plane in planes):
        return None
    entries = np.concatenate([plane.entries for plane in planes])
    pairs = {
        pair for pair in zip(places.tolist(), entries.tolist(), strict=True) if pair[0] in marks
    }
    return dict(pairs) if len(pairs) == len(marks) == len({entry for _, entry in pairs}) else None


def _require_classes(
    looks: np.ndarray, planes: list[Census], given: MasksConfig, blurred: bool
) -> None:
    busiest = max(planes, key=lambda plane: len(plane.looks)).path
    if len(looks) > MOST_CLASSES:
        raise SegtoolError(
            f"the masks, such as {busiest}, hold {len(looks):,} values or colours, and the limit "
            f"is {MOST_CLASSES} classes. If they number objects, {_OBJECTS}"
        )
    if len(looks) < 2:
        ignored = "" if given.ignore is None else f", now {given.ignore},"
        raise SegtoolError(
            f"the masks, such as {busiest}, label only one class: mark some background too, in "
            "another value or colour. Pixels that are no-data, or half transparent or more beside "
            f"an opaque stroke, are unlabelled, and so is what --ignore{ignored} names"
        )
    if (looks % 1).any():
        raise SegtoolError(f"{busiest} holds fractions, and a mask's values are whole numbers")
    if not blurred and (lossy := [p.path for p in planes if _rings(p)]):
        raise SegtoolError(
            f"{lossy[0]} is a JPEG of values too close together to survive that: save it as PNG"
        )
    values = looks[:, 0].tolist()
    if values in ([0, 1, 255], [0, 1, 65535], [0, 255, 65535]) and len(given.names) < 3:
        lows, highs = ([p.path for p in planes if value in p.looks] for value in values[1:])
        if set(lows).isdisjoint(highs):
            raise SegtoolError(
                f"{lows[0]} marks with {values[1]:g} and {highs[0]} with {values[2]:g}: save them "
                "alike, or give three --names if those are two classes, or --ignore one"
            )


def _rings(plane: Census) -> bool:
    close = len(plane.looks) > 1 and np.ptp(plane.looks, axis=0).max() <= MOST_CLASSES
    return bool(close and plane.path.suffix.lower() in (".jpg", ".jpeg", ".jpe", ".jfif"))


def _names(swatches: list[Swatch], given: list[str]) -> list[str]:
    """Either a name for each class in turn, or some as VALUE=NAME."""
    texts = [swatch.text for swatch in swatches]
    if given and not all("=" in name for name in given):
        if len(given) != len(texts):
            raise SegtoolError(
                f"--names gives {len(given)}, and the classes are {len(texts)}: {', '.join(texts)}"
            )
        names = given
    else:
        names = list(texts)
        for key, _, name in (pair.partition("=") for pair in given):
            key = key.strip().lower()
            at = [i for i, s in enumerate(swatches) if key in (str(s.value), s.colour)]
            if not at:
                raise SegtoolError(f"--names: {key} is none of the classes, {', '.join(texts)}")
            names[at[0]] = name.strip()
    name, count = Counter(names).most_common(1)[0]
    if count > 1 or not all(names):
        raise SegtoolError(
            f"--names: each class needs a name of its own, unlike {name * (count > 1)!r}"
        )
    return names


def _number_objects(planes: list[Census]) -> bool:
    """Several lumps to a picture are numbered objects. So are a few, if their count keeps changing
    and they are always numbered from 1."""
    counts = [plane.lumps for plane in planes]
    if 2 * sum(count >= _FEW_OBJECTS for count in counts) >= len(planes):
        return True
    counted = all(plane.lumps == plane.numbers.max() for plane in planes)
    return counted and len(set(counts) - {0}) >= 3


def _lumps(mask: Mask) -> int:
    count, numbers = len(mask.looks) - 1, np.sort(mask.numbers)
    numbered = np.array_equal(numbers, range(count + 1)) and mask.numbers[mask.counts.argmax()] == 0
    if count < _MANY_OBJECTS and not (count > 0 and numbered):
        return 0
    from scipy import ndimage  # Slow to import, and seldom needed.

    boxes = ndimage.find_objects(mask.places + np.int32(1), count + 1)
    squares = np.array([sum((side.stop - side.start) ** 2 for side in box) for box in boxes])
    lumps = (mask.counts >= 9) & (squares < _COMPACT * 8 / np.pi * mask.counts)
    return count * bool(np.delete(lumps, mask.counts.argmax()).mean() > 0.8)
