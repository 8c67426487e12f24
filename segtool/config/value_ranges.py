"""What the values that enter and leave a model mean. Its task fits these on the training data."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from segtool.config.section import Section

DType = Literal[
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]


def _rising(ends: list[float]) -> list[float]:
    if ends[0] >= ends[1]:
        raise ValueError("black must be below white")
    return ends


Ranges = dict[
    DType, Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_rising)]
]
"""For files of each type, the values that the network sees as 0 and 1."""


class InputRanges(Section):
    ranges: Ranges = {}
    white_levels: bool = False
    """The network was trained on 16-bit files that were each scaled by their own bit depth."""


class OutputRanges(Section):
    """Empty for a model that writes what it reads."""

    dtype: DType | None = None
    colour: bool = False
    ranges: Ranges = {}
    gain: float = 1.0
    """How the output follows an input that lies far beyond its range."""
