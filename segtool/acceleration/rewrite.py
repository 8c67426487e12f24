"""Putting a `Chain` in place of each run of layers in a graph."""

import operator
from collections import Counter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx import Node
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from segtool.acceleration.chain import Chain, before_pooling, why_library
from segtool.acceleration.patterns import (
    NEED_STRIDES,
    draws_in_memory_order,
    is_query,
    is_relu,
    layer,
    pool_of,
    unpool_of,
    why_not_plain,
)


class Rewrite:
    """Changes the graph, and the `targets` that its names stand for."""

    def __init__(
        self, graph: fx.Graph, targets: dict[str, Any], names: dict[nn.Module, str]
    ) -> None:
        self.chains: list[Chain] = []
        self.left: dict[str, str] = {}
        """Why, for each convolution, pool and unpool that torch still runs."""
        self._graph, self._targets = graph, targets
        uses = Counter[nn.Module]()
        for node in graph.nodes:
            if node.op == "call_module":
                module = node.meta["module"] = targets[node.target]
                uses[module] += 1
                if module in names:
                    again = f" #{uses[module]}" if uses[module] > 1 else ""
                    node.meta["name"] = names[module] + again
        for node in list(graph.nodes):
            if not node._erased and (members := self._run_from(node)):
                self._replace(members)
        for node in graph.nodes:
            if reason := self._why_left(node):
                self.left[node.meta.get("name", f"{node.name}()")] = reason

    def keep_ties(self, output_is_pooled: bool) -> None:
        """Flat areas must round evenly wherever a switch that is used could come of them."""
        needed: set[Node] = set()
        for node in reversed(self._graph.nodes):
            chain = node.meta.get("chain")
            pooling = pool_of(node)
            if (
                any(user in needed for user in node.users)
                or node.meta.get("switched")
                or (pooling and pooling[1])
                or _is_foreign(node)
                or (node.op == "output" and output_is_pooled)
            ):
                needed.add(node)
                if chain:
                    chain.ties = True

    def restore_layout(self) -> None:
        """Chains give channels_last. Code that may count on NCHW's strides gets those."""
        ours: set[Node] = set()
        order = {node: i for i, node in enumerate(self._graph.nodes)}
        for node in order:
            sources = [s for s in node.all_input_nodes if s in ours]
            counts_on_strides = node.target in NEED_STRIDES or draws_in_memory_order(node)
            if counts_on_strides or node.op == "output" or _is_foreign(node):
                for source in sources:
                    with self._graph.inserting_before(node):
                        planar = self._graph.call_function(_contiguous, (source,))
                    for user in [*source.users]:
                        if order.get(user, -1) >= order[node]:
                            user.replace_input_with(source, planar)
            elif "chain" in node.meta or (sources and not is_query(node)):
                ours.add(node)

    def _run_from(self, first: Node) -> dict[str, Node]:
        """The layers that follow straight on from one another."""
        members: dict[str, Node] = {}
        node: Node | None = first
        tests = {
            "unpool": lambda node: (given := unpool_of(node)) and "switches" in given[1].meta,
            "conv": lambda node: layer(node, nn.Conv2d),
            "norm": lambda node: layer(node, nn.BatchNorm2d),
            "relu": lambda node: ("conv" in members or "norm" in members) and is_relu(node),
            "pool": lambda node: "unpool" not in members and self._takes_pool(node, members),
        }
        for role, test in tests.items():
            if node is not None and test(node):
                members[role], node = node, _sole_successor(node)
            if [*members] == ["unpool"] and role == "conv":
                break
        conv = members["conv"].meta["module"] if "conv" in members else None
        is_ours = conv is not None and not why_library(conv)
        gains = is_ours or {"norm", "relu"} <= {*members} or {"pool", "unpool"} & {*members}
        return members if gains else {}

    def _takes_pool(self, node: Node, members: dict[str, Node]) -> bool:
        if not (pooling := pool_of(node)):
            return False
        source = node.args[0]
        if not (members or (isinstance(source, Node) and "chain" in source.meta)):
            return False  # Its input may be of any type, and in either layout.
        window, indexed = pooling
        return not indexed or (window.halves and _only_unpooled(node))

    def _replace(self, members: dict[str, Node]) -> None:
        nodes, chain = [*members.values()], Chain()
        first, last = nodes[0], nodes[-1]
        arguments: tuple[Any, ...] = first.args[:1]
        if unpooled := unpool_of(first):
            arguments, chain.rectified = unpooled, _is_rectified(unpooled[0])
        chain.unpools, chain.relu = "unpool" in members, "relu" in members
        chain.conv, chain.norm = (
            members[role].meta["module"] if role in members else None for role in ("conv", "norm")
        )
        chain.pool, indexed = ("pool" in members and pool_of(last)) or (None, False)
        chain.replaces = [node.meta["name"] for node in nodes if "name" in node.meta]
        named = members.get("conv", first)
        chain.name = named.meta.get("name", chain.summary.split()[0]).partition(" #")[0]
        if chain.conv is not None and (reason := why_library(chain.conv)):
            self.left[members["conv"].meta["name"]] = reason
        self._targets[name := f"chain{len(self.chains)}"] = chain
        self.chains.append(chain)

        graph = self._graph
        with graph.inserting_before(first):
            fused = result = shape = graph.call_module(name, arguments)
            fused.meta["chain"] = chain
            if chain.pool and any(is_query(user) for node in nodes[:-1] for user in node.users):
                shape = graph.call_function(before_pooling, (fused,))
            if chain.pool and not indexed:
                result = graph.call_function(operator.getitem, (fused, 0))
        last.replace_all_uses_with(result)
        for user in fused.users if indexed else ():
            if user.target is operator.getitem and user.args[1] == 1 and user.users:
                user.meta["switches"] = fused.meta["switched"] = True
        for node in reversed(nodes):
            node.replace_all_uses_with(shape)
            graph.erase_node(node)

    def _why_left(self, node: Node) -> str | None:
        module = node.meta.get("module")
        if isinstance(module, nn.ConvTranspose2d):
            return "it is transposed"
        if node.target is F.conv2d:
            return "it is not an nn.Conv2d"
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.MaxPool2d | nn.MaxUnpool2d) and (
            reason := why_not_plain(module)
        ):
            return reason
        if isinstance(module, nn.Conv2d):
            return why_library(module)
        if pooling := pool_of(node):
            if pooling[1]:
                return "its indices are not just for a 2x2 unpool in the same graph"
            return "it follows no convolution"
        if isinstance(module, nn.MaxUnpool2d) or node.target is F.max_unpool2d:
            return "its indices are torch's"
        return None


def _sole_successor(node: Node) -> Node | None:
    """The one node that reads its values, if nothing happens between the two."""
    after = node.next
    while is_query(after):
        after = after.next
    users = [user for user in node.users if not is_query(user)]
    return after if users == [after] and after.args[:1] == (node,) else None


def _only_unpooled(pool: Node) -> bool:
    for part in pool.users:
        if part.target is not operator.getitem or part.args[1] not in (0, 1):
            return False
        for user in part.users if part.args[1] == 1 else ():
            given = unpool_of(user)
            if given is None or given[1] is not part or given[0] is part:
                return False
    return True


def _is_rectified(values: Node) -> bool:
    """Whether they come from a ReLU, with no other reader that might change them in place."""
    if sum(not is_query(user) for user in values.users) > 1:
        return False
    pooled = values.target is operator.getitem
    chain = getattr(values.args[0] if pooled else values, "meta", {}).get("chain")
    return chain is not None and chain.relu and pooled == (chain.pool is not None)


def _is_foreign(node: Node) -> bool:
    """Whether it runs code that is neither torch's nor in the graph."""
    if (module := node.meta.get("module")) is not None:
        return why_not_plain(module) is not None or isinstance(module, nn.Sequential)
    home = getattr(node.target, "__module__", None) or "torch"
    known = "torch", "_operator", "builtins", "math", "segtool"
    return node.op == "call_function" and home.partition(".")[0] not in known


def _contiguous(value: Any) -> Any:
    return tree_map_only(Tensor, torch.Tensor.contiguous, value)
