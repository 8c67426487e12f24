"""Which planes a run learns from, and which it holds out."""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from segtool.data.example import Example, Prepare
from segtool.data.find import Found, Target, Warn, comparable
from segtool.errors import ChannelError, SegtoolError, remark
from segtool.files import identity
from segtool.images.formats.read import ImageFile, require_aligned
from segtool.images.formats.some_planes import SomePlanes
from segtool.images.formats.suffixes import plane_in

Item = TypeVar("Item")
Files = tuple[ImageFile, ImageFile | None]
Spares = Callable[[Iterator[Example]], bool]

_HELD_OUT_SIDE = 384
_HEADERS_READ, _SAMPLED, _FEWEST_SCORED = 4000, 24, 3


class Source(NamedTuple):
    path: Path
    target: Target
    plane: int = 0


class Kind(NamedTuple):
    dtype: str
    channels: int
    colour: bool


class Dataset:
    def __init__(
        self, name: object, found: Found, seed: int, warn: Warn, arrays: Mapping[Path, Files] = {}
    ) -> None:
        """What was `found` is read from the disk, unless it is among the `arrays`."""
        self._name, self._warn, self._said = name, warn, set[str]()
        self._stacks = dict(arrays)  # Finding a plane again would read every page's tags.
        self.inputs, self.targets = Counter[Kind](), Counter[Kind]()
        """How many planes there are of each kind."""
        self.pixels = self.nbytes = 0
        self.largest = 0, 0
        self.holds_out = self.shared = False
        """Whether any pictures are held out, and whether those are parts of ones trained on."""
        # A file under two names must not be both trained on and held out.
        unique = {
            identity(path) if path.exists() else path: (comparable(name), Source(path, target))
            for name, (path, target) in reversed(found.items())
        }
        # Ordering by name keeps the split when files come and go.
        keys = self._survey(sorted((_hash(seed, name), source) for name, source in unique.values()))
        self.sources = self.required(sorted(keys, key=keys.__getitem__))
        stamps = (_stamp(source, arrays.get(source.path)) for _, source in unique.values())
        self.fingerprint = _hash(*sorted(keys.values()), *sorted(stamps))
        """It changes when a file does."""

    def take(
        self, source: Source, take: Callable[[ImageFile, ImageFile | None, int], Item]
    ) -> Item | None:
        """None, and a warning, if the files cannot be used."""
        try:
            file, target = self._stacks.get(source.path) or open_pair(source.path, source.target)
            return take(file, target, source.plane % len(file))
        except ChannelError:
            raise
        except SegtoolError as error:
            if str(error) not in self._said:
                self._said.add(str(error))
                self._warn(str(error))
            return None

    def sample(
        self, take: Callable[[ImageFile, ImageFile | None, int], Item], count: int = _SAMPLED
    ) -> list[Item]:
        """`take` of a few sources."""
        taken = (self.take(source, take) for source in self.sources)
        return list(islice((item for item in taken if item is not None), count))

    def narrow(
        self,
        keep: Callable[[ImageFile, ImageFile | None, int], bool],
        why: str,
        every: bool = False,
    ) -> None:
        """Quietly drops the planes that it is not to `keep`: of stacks, or of `every` file."""
        kept = [
            s for s in self.sources if not (every or s.path in self._stacks) or self.take(s, keep)
        ]
        if not kept:
            raise SegtoolError(f"{self._name}: {why}")
        self.pixels, self.nbytes = (
            n * len(kept) // len(self.sources) for n in (self.pixels, self.nbytes)
        )
        self.sources = kept

    def hold_out(
        self, share: float, prepare: Prepare, spares: Spares | None, most: int = 12
    ) -> list[tuple[Source, Example]]:
        """The middle of each validation picture. Those leave `sources`, so they must be ones that
        training `spares`. Without that, they stay."""
        count = min(most, max(1, round(share * len(self.sources))))
        scored, taken = self._chosen(count, prepare, spares) if spares else ([], set())
        if not (held := list(islice(self._readable(scored, prepare), count))):
            count = min(most, max(count, _FEWEST_SCORED))
            return self.required(list(islice(self._readable(self.sources, prepare), count)))
        self.holds_out, rest = True, [source for source in self.sources if source not in taken]
        self.shared = next(self._readable(rest, prepare), None) is None
        if not self.shared:
            self.sources = rest
            return held
        self.sources = [source for source, _ in held]
        return [(s, _middle(_split(e)[1])) for s in self.sources if (e := self.take(s, prepare))]

    def _chosen(
        self, count: int, prepare: Prepare, spares: Spares
    ) -> tuple[list[Source], set[Source]]:
        """The planes to score, and all that leave with them. A plane's neighbours are nearly the
        same picture, so a stack goes whole. If none is small enough, the end of one goes."""
        files = defaultdict(list)
        for source in self.sources:
            files[source.path].append(source)

        def spared(planes: list[Source]) -> bool:
            examples = filter(None, (self.take(source, prepare) for source in planes))
            return (first := next(examples, None)) is not None and spares(chain([first], examples))

        scored, most = list[Source](), max(len(self.sources) // 3, 1)
        for planes in files.values():
            if len(scored) < count and len(scored) + len(planes) <= most and spared(planes):
                scored += planes
        for path, planes in () if scored else files.items():
            planes.sort(key=lambda source: source.plane)
            if len(planes) > count and spared(planes[-count:]):
                remark(
                    f"the held-out planes are the last of {path}, so other stacks may score lower"
                )
                gap = min(count, (len(planes) - count) // 2)
                return planes[-count:], {*planes[-count - gap :]}
        return scored, {*scored}

    def load(self, source: Source, prepare: Prepare) -> Example | None:
        """The part to train on. None, and a warning, if the file cannot be used."""
        example = self.take(source, prepare)
        return _split(example)[0] if example and self.shared else example

    def load_all(self, prepare: Prepare) -> list[Example]:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return [e for e in threads.map(lambda s: self.load(s, prepare), self.sources) if e]

    def required(self, items: list[Item]) -> list[Item]:
        if not items:
            raise SegtoolError(f"{self._name}: none of its images could be read")
        return items

    def _survey(self, files: list[tuple[str, Source]]) -> dict[Source, str]:
        """Headers tell the planes, their kinds and their size, and catch most damage."""
        keys = {}
        for key, source in files[:_HEADERS_READ]:
            if (opened := self.take(source, lambda file, target, _: (file, target))) is None:
                continue
            if len(opened[0]) > 1:
                self._stacks[source.path] = opened
            for file, kinds in zip(opened, (self.inputs, self.targets), strict=True):
                for series in file.series if file else ():
                    kinds[Kind(series.dtype, series.channels, series.colour)] += series.planes
                    self.largest = (
                        max(self.largest[0], series.height),
                        max(self.largest[1], series.width),
                    )
                    self.pixels += series.planes * series.height * series.width
                    self.nbytes += series.planes * series.plane_bytes
            for plane in range(len(opened[0])):
                keys[source._replace(plane=plane)] = _hash(key, plane) if plane else key
        # Among this many files, one plane of each further stack is plenty.
        rest = {source._replace(plane=int(key, 16)): key for key, source in files[_HEADERS_READ:]}
        growth = 1 + len(rest) / max(len(keys), 1)
        self.pixels, self.nbytes = int(self.pixels * growth), int(self.nbytes * growth)
        return keys | rest

    def _readable(
        self, sources: list[Source], prepare: Prepare
    ) -> Iterator[tuple[Source, Example]]:
        for source in sources:
            if example := self.take(source, prepare):
                yield source, _middle(example)


def open_pair(path: Path, target: Target) -> Files:
    file = ImageFile(path)
    if target is None:
        return file, None
    if isinstance(target, Path):
        other = ImageFile(target, planes=len(file))
        if not (len(other) == 1 < len(file) and plane_in(target, path)):
            require_aligned(file, other)
            return file, other
        target = (target,)
    return file, ImageFile(target[0], SomePlanes(file, target))


def _stamp(source: Source, arrays: Files | None) -> list[int]:
    if arrays:
        planes = (file.read(n).pixels for file in arrays if file for n in range(len(file)))
        return [zlib.crc32(plane.tobytes()) for plane in planes]
    paths = source.path, *(source.target if isinstance(source.target, tuple) else [source.target])
    states = (path.stat() for path in paths if path and path.exists())
    return [number for state in states for number in (state.st_size, state.st_mtime_ns)]


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _split(example: Example) -> tuple[Example, Example]:
    """With no second picture, the last fifth along the longer side is held out."""
    height, width = example.size
    if max(height, width) < 10:
        return example, example
    edge = max(height, width) * 4 // 5
    if example.shown is not None:  # A fifth of what is shown.
        counts = example.shown.sum((int(height > width), 2)).cumsum()
        edge = int(np.searchsorted(counts, 0.8 * counts[-1]).clip(1, len(counts) - 1))
    parts = slice(edge), slice(edge, None)
    if height > width:
        return example.crop(parts[0], slice(None)), example.crop(parts[1], slice(None))
    return example.crop(slice(None), parts[0]), example.crop(slice(None), parts[1])


def _middle(example: Example) -> Example:
    starts = (
        max(0, min(at - _HELD_OUT_SIDE // 2, length - _HELD_OUT_SIDE))
        for at, length in zip(example.centre, example.size, strict=True)
    )
    return example.crop(*(slice(start, start + _HELD_OUT_SIDE) for start in starts)).copy()
