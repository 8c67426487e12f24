"""Putting a `Chain` in place of each run of layers in a graph.

A chain's node has the `Chain` as `meta["chain"]`, and the nodes that it replaced as
`meta["members"]`.
"""

import operator
from collections.abc import Callable
from typing import Any

from torch import fx
from torch.fx import Node
from torch.nn import functional as F

from segtool.acceleration.chain import Chain, before_pooling
from segtool.acceleration.patterns import (
    conv_of,
    example,
    is_aside,
    is_query,
    is_relu,
    norm_of,
    pool_of,
    unpool_of,
    why_library,
)


def fuse(module: fx.GraphModule) -> None:
    for node in list(module.graph.nodes):
        if not node._erased and (members := _run_from(node)):
            _replace(module, members)


def keep_ties(graph: fx.Graph, output_is_pooled: bool) -> None:
    """Flat areas must round evenly wherever a switch that is used could come of them."""
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        pooling = pool_of(node)
        if (
            any(user in needed for user in node.users)
            or node.meta.get("switched")
            or (pooling and pooling[1])
            or (node.op == "output" and output_is_pooled)
        ):
            needed.add(node)
            if chain := node.meta.get("chain"):
                chain.ties = True


def why_left(node: Node) -> str | None:
    """Why torch still runs it, if it is a convolution, pool or unpool."""
    if chain := node.meta.get("chain"):
        return chain.why_library
    if node.target is F.conv_transpose2d:
        return "it is transposed"
    if conv_of(node):
        return why_library(node)
    if pooling := pool_of(node):
        if pooling[1]:
            return "its indices are not just for a 2x2 unpool in the same graph"
        return "it follows no convolution"
    return "its indices are torch's" if node.target is F.max_unpool2d else None


def _run_from(first: Node) -> dict[str, Node]:
    """The layers that follow straight on from one another."""
    members: dict[str, Node] = {}
    node: Node | None = first
    tests: dict[str, Callable[[Node], Any]] = {
        "unpool": lambda node: (given := unpool_of(node)) and "switches" in given[1].meta,
        "conv": conv_of,
        "norm": norm_of,
        "relu": lambda node: ("conv" in members or "norm" in members) and is_relu(node),
        "pool": lambda node: "unpool" not in members and _takes_pool(node, members),
    }
    for role, test in tests.items():
        if node is not None and test(node):
            members[role], node = node, _sole_successor(node)
        if [*members] == ["unpool"] and role == "conv":
            break
    is_ours = "conv" in members and not why_library(members["conv"])
    gains = is_ours or {"norm", "relu"} <= {*members} or {"pool", "unpool"} & {*members}
    return members if gains else {}


def _takes_pool(node: Node, members: dict[str, Node]) -> bool:
    if not (pooling := pool_of(node)):
        return False
    if not (members or "chain" in node.all_input_nodes[0].meta):
        return False  # Its input may be of any type, and in either layout.
    window, indexed = pooling
    return not indexed or (window.halves and _only_unpooled(node))


def _replace(module: fx.GraphModule, members: dict[str, Node]) -> None:
    graph, nodes = module.graph, [*members.values()]
    first, last = nodes[0], nodes[-1]
    pool, indexed = ("pool" in members and pool_of(last)) or (None, False)
    conv = conv_of(members["conv"]) if "conv" in members else None
    norm = norm_of(members["norm"]) if "norm" in members else None
    unpool = unpool_of(first)
    chain = Chain([*members], pool, why_library(members.get("conv", first)))
    chain.rectified = unpool is not None and _is_rectified(unpool[0])
    module.add_submodule(name := f"chain_{first.name}", chain)
    between = first.next
    while first is not last and between is not last:
        aside, between = between, between.next
        if aside.target in ("add_", "item"):  # Neither depends on the chain.
            first.prepend(aside)

    with graph.inserting_before(first):
        given = first.args[0], unpool and unpool[1:], conv, norm
        fused = result = shape = graph.call_module(name, given)
        fused.meta = members.get("conv", first).meta | {"chain": chain, "members": nodes}
        fused.meta["example_value"] = (example(last),) if pool and not indexed else example(last)
        if pool and any(is_query(user) for node in nodes[:-1] for user in node.users):
            shape = graph.call_function(before_pooling, (fused,))
        if pool and not indexed:
            result = graph.call_function(operator.getitem, (fused, 0))
            result.meta = dict(last.meta)
    last.replace_all_uses_with(result)
    for user in fused.users if indexed else ():
        if user.target is operator.getitem and user.args[1] == 1 and user.users:
            user.meta["switches"] = fused.meta["switched"] = True
    for node in reversed(nodes):
        node.replace_all_uses_with(shape)
        graph.erase_node(node)


def _sole_successor(node: Node) -> Node | None:
    """The one node that reads its values, if it could as well run at once."""
    after, between = node.next, {node}
    while after.op != "output" and is_aside(after):
        between |= set() if after.target == "item" else {after}
        after = after.next
    users = [user for user in node.users if not is_query(user)]
    if users != [after] or after.args[:1] != (node,):
        return None
    others: list[Node] = []
    fx.map_arg((after.args[1:], after.kwargs), others.append)
    return None if between & {*others} else after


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
    return chain is not None and "relu" in chain.steps and pooled == (chain.pool is not None)
