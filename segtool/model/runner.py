"""A network whose weights stay as they are, run as fast as its device allows."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from segtool.graphs import graphs_on
from segtool.model.network import Code, Network
from segtool.ops.derived import Store, fixed_weights
from segtool.ops.pauses import pause
from segtool.precision import computing_in, exact_float32, inner_type

Result = TypeVar("Result", Tensor, Code)

_EAGER_CALLS = 2  # Of one shape. A capture costs about as much as that many.
_MOST_GRAPHS = 16


class Runner:
    """What overflows in float16 is run again in float32. One thread may use it at a time."""

    def __init__(self, network: Network, precision: str = "auto") -> None:
        self.network, self._device = network, network.device
        self._dtype = inner_type(self._device, precision, training=False)
        self._store: Store = {}
        self._graphs = graphs_on(self._device)
        self._calls = Counter[Any]()
        self._replays: dict[Any, Callable[[Tensor], Tensor]] = {}

    def __call__(self, x: Tensor, shrink: int | None = None) -> Tensor:
        """As the network's own call."""
        forward = partial(self.network, x, shrink=shrink)
        return self._checked(self.unchecked(x, shrink), forward)

    def encode(self, x: Tensor) -> Code:
        encode = partial(self.network.encode, x)
        return self._checked(self._run(encode, self._dtype), encode)

    def decode(self, code: Code) -> Tensor:
        decode = partial(self.network.decode, code)
        return self._checked(self._run(decode, self._dtype), decode)

    @torch.inference_mode()
    def unchecked(self, x: Tensor, shrink: int | None = None) -> Tensor:
        """Never waits for the GPU. A shape that keeps coming is replayed, unless a hook watches."""
        key = x.shape, x.stride(), shrink
        if self._graphs and not self.network._forward_hooks:
            self._calls[key] += 1
            if self._calls[key] == _EAGER_CALLS + 1 and len(self._replays) < _MOST_GRAPHS:
                self._capture(key, x, shrink)
            if replay := self._replays.get(key):
                return replay(x)
        return self._run(partial(self.network, x, shrink=shrink), self._dtype)

    def _capture(self, key: Any, x: Tensor, shrink: int | None) -> None:
        assert self._graphs is not None
        try:
            given = x.clone()
            work = partial(self._run, partial(self.network, given, shrink=shrink), self._dtype)
            with pause():
                with self._graphs.rehearsal():
                    work()
                replay, out = self._graphs.capture(work)
        except RuntimeError:  # As for want of memory. Eager calls give the same results.
            self._graphs, self._replays = None, {}
            return

        def replayed(x: Tensor) -> Tensor:
            given.copy_(x)
            replay()
            return out.clone()

        self._replays[key] = replayed

    def _checked(self, result: Result, again: Callable[[], Result]) -> Result:
        values = result.latent if isinstance(result, Code) else result
        if self._dtype == torch.float32 or values.sum().isfinite():
            return result
        return self._run(again, torch.float32)

    def _run(self, work: Callable[[], Result], dtype: torch.dtype) -> Result:
        with (
            torch.inference_mode(),
            exact_float32(),
            fixed_weights(self._store),
            computing_in(self._device, dtype),
        ):
            return work()
