"""Which files a run learns from, which it holds out, and how one is made ready for cropping."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from segtool.errors import SegtoolError
from segtool.files import identity
from segtool.images.find import Warn, comparable, find_images, find_pairs
from segtool.images.picture import Picture
from segtool.images.read import check_sizes, read_header, read_pair
from segtool.model.config import Config, TrainConfig

_MOST_HELD_OUT, _HELD_OUT_SIDE = 12, 384
_HEADERS_READ, _SAMPLED = 4000, 24


class Source(NamedTuple):
    path: Path
    target: Path | None


class Example(NamedTuple):
    """A picture or a piece of one, with what the network should make of it if that differs."""

    picture: Picture
    target: Picture | None
    white: int
    target_white: int

    def crop(self, rows: slice, columns: slice) -> "Example":
        target = self.target and self.target.crop(rows, columns)
        return Example(self.picture.crop(rows, columns), target, self.white, self.target_white)

    def copy(self) -> "Example":
        """One that does not keep the whole of a large picture alive."""

        def own(p: Picture) -> Picture:
            return Picture(p.pixels.copy(), None if p.alpha is None else p.alpha.copy())

        return self._replace(picture=own(self.picture), target=self.target and own(self.target))


class Dataset:
    def __init__(self, folder: Path, targets: Path | None, seed: int, warn: Warn) -> None:
        self.folder, self._warn, self._named = folder, warn, set[Source]()
        if targets is None:
            found = [Source(path, None) for path in find_images(folder, warn)]
        else:
            found = [Source(*pair) for pair in find_pairs(folder, targets, warn)]
        # A file under two names must not be both trained on and held out.
        unique = {identity(s.path) if s.path.exists() else s.path: s for s in reversed(found)}
        # Ordering by name keeps the split when files come and go.
        keys = {s: _hash(seed, comparable(s.path.relative_to(folder))) for s in unique.values()}
        self.sources = sorted(keys, key=keys.__getitem__)
        self.fingerprint = _hash(*sorted(keys.values()))
        self._survey()

    def fit(self, config: Config, keep_channels: bool) -> Config:
        """`config` with what only the pictures can tell."""
        if self.grey and not keep_channels:
            config = config.changed("model", channels=1)
        if config.train.task == "pairs":
            # A pair's brightness may be what is learnt, so no picture gets a scale of its own.
            sample = self.sample(config.train)
            for key, pictures in (
                ("input_bits", [example.picture for example in sample]),
                ("target_bits", [example.target for example in sample if example.target]),
            ):
                bits = max((picture.bits for picture in pictures if picture.deep), default=16)
                config = config.changed("train", **{key: getattr(config.train, key) or bits})
        return config

    def sample(self, config: TrainConfig) -> list[Example]:
        """The middles of a few pictures."""
        return [example for _, example in islice(self._readable(self.sources, config), _SAMPLED)]

    def hold_out(self, config: TrainConfig) -> list[tuple[Source, Example]]:
        """Removes the validation pictures from `sources`, and returns the middle of each."""
        count = min(_MOST_HELD_OUT, max(1, round(config.validation * len(self.sources))))
        held = list(islice(self._readable(self.sources, config), count))
        if not held:
            raise SegtoolError(f"{self.folder}: none of its images could be read")
        rest = self.sources[self.sources.index(held[-1][0]) + 1 :]
        self.shared = next(self._readable(rest, config), None) is None
        if self.shared:
            self.sources = [source for source, _ in held]
            held = [
                (s, _middle(_split(e)[1])) for s in self.sources if (e := self._whole(s, config))
            ]
        else:
            self.sources = rest
        return held

    def load(self, source: Source, config: TrainConfig) -> Example | None:
        """The part to train on. None, and a warning, if the file cannot be used."""
        example = self._whole(source, config)
        return _split(example)[0] if example and self.shared else example

    def load_all(self, config: TrainConfig) -> list[Example]:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return [e for e in threads.map(lambda s: self.load(s, config), self.sources) if e]

    def _survey(self) -> None:
        """Headers tell whether the folder is grey and how large it is, and catch most damage."""
        self.grey, self.shared, self.pixels = True, False, 0
        surveyed = self.sources[:_HEADERS_READ]
        for source in surveyed:
            try:
                headers = [read_header(path) for path in source if path]
                check_sizes(*source, headers[0].size, headers[-1].size)
            except SegtoolError as error:
                self._skip(source, error)
                continue
            self.grey &= all(header.grey for header in headers)
            self.pixels += sum(header.size[0] * header.size[1] for header in headers)
        self.pixels = self.pixels * len(self.sources) // len(surveyed)
        self.sources = [source for source in self.sources if source not in self._named]
        if not self.sources:
            raise SegtoolError(f"{self.folder}: none of its images could be read")

    def _readable(
        self, sources: list[Source], config: TrainConfig
    ) -> Iterator[tuple[Source, Example]]:
        for source in sources:
            if example := self._whole(source, config):
                yield source, _middle(example)

    def _whole(self, source: Source, config: TrainConfig) -> Example | None:
        try:
            picture, target = read_pair(*source)
            if picture.alpha is not None and not picture.alpha.any():
                raise SegtoolError(f"{source.path}: wholly transparent")
        except SegtoolError as error:
            self._skip(source, error)
            return None
        white = picture.white(config.input_bits)
        return Example(
            picture, target, white, target.white(config.target_bits) if target else white
        )

    def _skip(self, source: Source, error: SegtoolError) -> None:
        if source not in self._named:
            self._named.add(source)
            self._warn(str(error))


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _split(example: Example) -> tuple[Example, Example]:
    """With no second picture, the last fifth of the longer side is held out."""
    height, width = example.picture.size
    edge = max(height, width) * 4 // 5
    if edge < 8:
        return example, example
    parts = slice(edge), slice(edge, None)
    if height > width:
        return example.crop(parts[0], slice(None)), example.crop(parts[1], slice(None))
    return example.crop(slice(None), parts[0]), example.crop(slice(None), parts[1])


def _middle(example: Example) -> Example:
    """Of what is visible."""
    alpha, size = example.picture.alpha, example.picture.size
    centre = size[0] // 2, size[1] // 2
    if alpha is not None and alpha.any():
        row = int(np.quantile(np.flatnonzero(alpha.any(1)), 0.5, method="lower"))
        centre = row, int(np.quantile(np.flatnonzero(alpha[row]), 0.5, method="lower"))
    starts = (
        max(0, min(at - _HELD_OUT_SIDE // 2, length - _HELD_OUT_SIDE))
        for at, length in zip(centre, size, strict=True)
    )
    return example.crop(*(slice(start, start + _HELD_OUT_SIDE) for start in starts)).copy()
