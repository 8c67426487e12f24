"""What `accelerate` did to a model."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from segtool.acceleration.chain import Chain, why_library

_MOST_NAMES = 4


@dataclass
class Report:
    chains: dict[Any, list[str]] = field(default_factory=dict)
    """Each chain, and the modules that it stands for."""
    rows: dict[Chain, str] = field(default_factory=dict)
    """A name for each chain that is not the whole of a module."""
    left: dict[str, str] = field(default_factory=dict)
    """Why, for each module that is left to torch or to its own code."""

    def __str__(self) -> str:
        kinds = Counter(filter(None, map(_ours, self.chains)))
        fused = ", ".join(f"{count} x {kind}" for kind, count in kinds.most_common())
        lines = [f"Fused: {fused}." if fused else "Fused nothing."]
        by_reason = defaultdict(list)
        for name, reason in self.left.items():
            by_reason[reason].append(name or "the outermost forward")
        for reason, names in by_reason.items():
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            lines.append(f"Left alone, as {reason}: {', '.join(names[:_MOST_NAMES])}{more}.")
        return "\n".join(lines)


def _ours(chain: Chain) -> str:
    """Its steps, without a convolution that is left to torch."""
    steps = chain.summary.split(" + ")
    return "-".join(s for s in steps if s != "conv" or not (chain.conv and why_library(chain.conv)))
