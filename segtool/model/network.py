"""The whole network: a SegNet, and the linear branch, rounds and shrinking around it."""

import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segtool import ops
from segtool.config.file import load_config
from segtool.config.tables import Config
from segtool.model.fused import FusedBlock
from segtool.model.linear import Analysis, Synthesis
from segtool.model.odds import Odds
from segtool.model.segnet import Decoder, Encoder
from segtool.model.stock import Bridge, StockBlock, cropped, enlarged
from segtool.ops.chain import conv_chain
from segtool.ops.derived import current_store
from segtool.ops.geometry import as_channels_last, is_channels_last, layout
from segtool.ops.records import conv_dtype

Backend = Literal["segtool", "torch"]
MID_GREY = 0.5
_BLOCKS = {"segtool": FusedBlock, "torch": StockBlock}


class Code(NamedTuple):
    """All that the decoder gets. Bridges run from the picture inwards, round after round."""

    latent: Tensor
    bridges: list[Bridge]
    size: tuple[int, int]


class Network(nn.Module):
    """(N, C, H, W) in about 0..1 to the same size and layout.

    The output is the sum of the linear branch's, if there is one, and of each round of the pooled
    branch, which is given what the sum so far lacks.

    In a codec, it mends a decoded picture, and `odds` predicts the values that are stored.

    It reads only `config.model`. The rest is there to be saved with the weights.
    """

    def __init__(self, config: Config, backend: Backend = "segtool") -> None:
        super().__init__()
        if backend not in _BLOCKS:
            raise ValueError(f"backend must be 'segtool' or 'torch', got {backend!r}")
        self.config = config
        self.architecture = arch = config.model
        self._pool: Any = ops.avg_pool2d if backend == "segtool" else F.avg_pool2d
        self._enlarge: Any = ops.upsample_bilinear2d if backend == "segtool" else enlarged
        self.linear = nn.ModuleDict()
        if arch.linear:
            self.linear.update({"encoder": Analysis(arch), "decoder": Synthesis(arch)})
        self.encoder, self.decoder = Encoder(), Decoder()
        for spec in arch.blocks:
            getattr(self, spec.half)[spec.name] = _BLOCKS[backend](spec)
        if arch.means:
            means, spreads = torch.tensor([arch.means, arch.spreads])[..., None, None]
            self.gains = nn.Buffer(1 / spreads, persistent=False)
            self.offsets = nn.Buffer(-means / spreads, persistent=False)
        self.odds = nn.ModuleDict(
            {way: Odds(*arch.odds) for way in ("lossy", "exact") if arch.odds}
        )
        self._links: list[Any] = []
        self._initialise()

    def chain(self) -> None:
        """From now on, trains a round as one autograd node if it can, and no hook is watching.
        There is then no second derivative, and the parameters must stay the same objects."""
        links = [block.link() for block in self.blocks() if isinstance(block, FusedBlock)]
        self._links = links if all(links) and not self.architecture.latent_step else []

    def forward(self, x: Tensor, rounds: int | None = None, shrink: int | None = None) -> Tensor:
        """Fewer `rounds` are faster and coarser. None at all leaves the linear branch alone.

        `shrink` replaces the model's, for an input that has been shrunk already.
        """
        shrink = shrink or self.architecture.shrink
        rounds = self.architecture.rounds if rounds is None else rounds
        *_, out = self._code(small := shrunk(x, shrink, self._pool), rounds, finish=True)
        if out is None:
            raise ValueError("with no linear branch, the model needs at least one round")
        out = cropped(out, small.shape[2:]) + MID_GREY
        out = out if shrink == 1 else self._enlarge(out, shrink, x.shape[2:])
        return out.contiguous(memory_format=layout(is_channels_last(x)))

    def encode(self, x: Tensor) -> Code:
        latents, bridges, _ = self._code(x, self.architecture.rounds, finish=False)
        return Code(torch.cat(latents, 1).to(x.dtype), bridges, (x.shape[2], x.shape[3]))

    def decode(self, code: Code) -> Tensor:
        arch, depth = self.architecture, len(self.architecture.encoder)
        if arch.residual or arch.shrink > 1:
            raise ValueError("a residual or shrinking model needs more than its code holds")
        widths = [arch.linear_channels, *[arch.encoder[-1][-1]] * arch.rounds]
        linear, *pooled = code.latent.split(widths, 1)
        out = self.linear["decoder"](linear, code.bridges[0].size) if arch.linear else None
        for number, latent in enumerate(map(as_channels_last, pooled)):
            out = self._up(latent, code.bridges[number * depth :], out, rectified=False)
        assert out is not None
        return cropped(out, code.size) + MID_GREY

    def _code(
        self, x: Tensor, rounds: int, finish: bool
    ) -> tuple[list[Tensor], list[Bridge], Tensor | None]:
        """The encoder decodes all but the last round, to know what is left for the next."""
        arch = self.architecture
        if x.dim() != 4 or x.shape[1] != arch.channels:
            raise ValueError(f"the model takes (N, {arch.channels}, H, W), got {tuple(x.shape)}")
        x = x.clamp(0, 1) if arch.clamp_input else x
        x = torch.addcmul(self.offsets, x, self.gains) if arch.means else x - MID_GREY
        latents, every_bridge, out = [], [], None
        if arch.linear:
            height, width = arch.working_size(x.shape[2], x.shape[3])
            if (height, width) != x.shape[2:]:
                x = F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]), "replicate")
            latents.append(self._rounded(self.linear["encoder"](x := as_channels_last(x))))
            out = self.linear["decoder"](latents[0], x.shape[2:])
        for number in range(rounds):
            rest = x if out is None else x - out
            out = x if out is None and arch.residual else out
            chains = finish and self._links and torch.is_grad_enabled() and not self._forward_hooks
            if chains and (dtype := conv_dtype(rest, self._links[0].weight)):
                out = conv_chain(rest, self._links, out, dtype)
                continue
            latent, bridges = self.encoder.down(rest)
            del rest  # Or it would add to the decoder's peak.
            latents.append(latent := self._rounded(latent))
            every_bridge += bridges
            if finish or number < rounds - 1:
                out = self._up(latent, bridges, out, rectified=arch.latent_step is None)
        return latents, every_bridge, out

    def _up(self, x: Tensor, bridges: list[Bridge], plus: Tensor | None, rectified: bool) -> Tensor:
        fixed = current_store() is not None and not (
            self.training or torch.is_grad_enabled() or self._forward_hooks
        )
        return self.decoder.up(x, bridges, plus, rectified, fixed)

    def _rounded(self, latent: Tensor) -> Tensor:
        if (step := self.architecture.latent_step) is None:
            return latent
        latent = latent.to(next(self.parameters()).dtype)
        rounded = (latent.detach() / step).round() * step
        # Adding exactly zero lets the gradient through as if nothing were rounded.
        return rounded + (latent - latent.detach()) if latent.requires_grad else rounded

    def blocks(self) -> list[Any]:
        return [*self.encoder.values(), *self.decoder.values()]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def stock(self) -> "Network":
        """A copy on stock layers."""
        stock = Network(self.config, "torch")
        stock.load_state_dict(self.state_dict())
        return stock.to(self.device).train(self.training)

    @torch.no_grad()
    def adopt(self, other: "Network") -> None:
        """Takes the weights of a network like this one. Its ends and its biases may differ."""
        theirs = other.state_dict()
        for name, ours in self.state_dict().items():
            tensor = theirs.get(name, ours)
            if tensor.dim() and len(tensor) != len(ours):  # Each output starts as the mean one.
                tensor = tensor.mean(0, keepdim=True)
            if tensor.dim() == 4 and tensor.shape[1] != ours.shape[1]:  # Grey looks the same.
                tensor = tensor.sum(1, keepdim=True) / ours.shape[1]
            ours.copy_(tensor)

    @torch.no_grad()
    def _initialise(self) -> None:
        for block in self.blocks():
            if block.conv.bias is not None:
                block.conv.bias.zero_()
        if self.architecture.residual:  # So that it starts by changing next to nothing.
            block.conv.weight.mul_(0.01)


def shrunk(x: Tensor, by: int, pool: Callable[..., Tensor] = ops.avg_pool2d) -> Tensor:
    return x if by == 1 else pool(x, by, ceil_mode=True)


def build_model(
    config: str | os.PathLike[str] | Config = "default", backend: Backend = "segtool"
) -> Network:
    """Makes an untrained model.

    Args:
        config: A preset's name, or a TOML file.
        backend: "segtool" for the fused kernels, or "torch" for the same network on stock layers.

    Returns:
        A module that takes (N, C, H, W) values in 0..1, at any size.
    """
    return Network(config if isinstance(config, Config) else load_config(config), backend)
