"""What `accelerate` did in a model's latest call."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from torch import nn

from segtool.acceleration.chain import Chain
from segtool.acceleration.naming import Names, nodes_in
from segtool.acceleration.rewrite import why_left

if TYPE_CHECKING:
    from segtool.acceleration.backend import Pass

_MOST_NAMES = 4


@dataclass
class Report:
    chains: list[Chain] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Why, for each layer that is left to torch. The whole model's name is empty."""
    seen: set[nn.Module] = field(default_factory=set)
    """The layers that ran in a graph."""

    @classmethod
    def of(cls, call: "Pass") -> Self:
        found = cls()
        for graph, anchor in call.graphs:
            names = Names(call.model, graph.anchor_name, anchor)
            for node in nodes_in(graph.module):
                layer = names.module(node)
                found.seen |= {*map(names.module, node.meta.get("members", [node]))}
                found.chains += filter(None, [node.meta.get("chain")])
                if reason := why_left(node):
                    is_own = next(layer.children(), None) is None or isinstance(layer, nn.Conv2d)
                    found.left[names.of(node) if is_own else f"{node.name}()"] = reason
        for name, layer in call.model.named_modules():
            if isinstance(layer, nn.Conv2d) and layer not in found.seen and name:
                found.left[name] = "it was not called, or not captured"
        return found

    def __str__(self) -> str:
        kinds = Counter(filter(None, map(_ours, self.chains)))
        fused = ", ".join(f"{count} x {kind}" for kind, count in kinds.most_common())
        lines = [f"Fused: {fused}." if fused else "Fused nothing."]
        by_reason = defaultdict(list)
        for name, reason in self.left.items():
            by_reason[reason].append(name or "the whole model")
        for reason, names in by_reason.items():
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            lines.append(f"Left alone, as {reason}: {', '.join(names[:_MOST_NAMES])}{more}.")
        return "\n".join(lines)


def _ours(chain: Chain) -> str:
    """Its steps, without a convolution that is left to torch."""
    return "-".join(step for step in chain.steps if step != "conv" or not chain.why_library)
