"""Loops, optional inputs and errors inside a graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from foretree.export.graph import Graph
from foretree.export.tensor import ROWS, Tensor, lifted, onnx_type, take
from foretree.planning.rollout import Step
from foretree.regressors.networks import Array

_BLOCK = 256  # rows decided together, which bounds the memory that a large batch takes
_WHOLE = np.dtype(np.int64)


def declared(tensor: Tensor, rows: str | None = None) -> ValueInfoProto:
    """The tensor's name, type and shape, with `rows` as the name of the axis that varies."""
    shape = [size if size % ROWS else rows for size in tensor.shape]
    return helper.make_tensor_value_info(tensor.name, onnx_type(tensor.dtype), shape)


def loop(
    graph: Graph, steps: int | str, body: Callable[..., Sequence[Array]], *carried: Array
) -> list[Array]:
    """Call `body(step, *carried)` for each step. Its nodes are stored once.

    It returns the next `carried`, then other results. Those come back with the steps in front.
    """
    step = Tensor(graph, graph.new_name(), (), _WHOLE)
    going = Tensor(graph, graph.new_name(), (), np.dtype(bool))
    inputs = [step, going, *(replace(each, name=graph.new_name()) for each in carried)]
    with graph.scope() as nodes:
        outputs = [each.then("Identity") for each in (going, *body(step, *inputs[2:]))]
    inner = helper.make_graph(nodes, "step", [*map(declared, inputs)], [*map(declared, outputs)])
    graph.add("Loop", steps, True, *(each.name for each in carried), body=inner)
    names = graph.nodes[-1].output
    names.extend(graph.new_name() for _ in outputs[2:])
    front = steps if isinstance(steps, int) else 1  # an unknown count is left to the caller
    return [
        replace(each, name=name, shape=(front, *each.shape))
        for each, name in zip(outputs[1 + len(carried) :], names[len(carried) :], strict=True)
    ]


def scan(step: Step, states: Any, times: np.ndarray) -> tuple[None, list[Array]]:
    """`loop` for a rollout, of a tensor or a tuple of them. Only the outcomes come back."""
    is_one = isinstance(states, Tensor)

    def body(time: Array, *carried: Array) -> Sequence[Array]:
        following, outcomes = step(carried[0] if is_one else carried, time)
        return *([following] if is_one else following), *outcomes

    carried = [states] if is_one else states
    return None, loop(carried[0].graph, len(times), body, *carried)


def in_blocks(function: Callable[..., Sequence[Array]], *inputs: Array) -> list[Array]:
    """`function(*inputs)`, on a few rows at a time. It never sees an empty batch."""
    graph = inputs[0].graph
    rows = Tensor(graph, graph.rows, (1,), _WHOLE)[0]
    count = (rows + (_BLOCK - 1)).then("Div", _BLOCK)
    size = (rows + count - 1).then("Div", np.maximum(count, 1))

    def block(number: Array) -> Sequence[Array]:
        # A loop's results must have one shape, so the last block is filled up with the last row.
        start, graph.rows = number * size, size[None].name
        places = np.minimum(start.then("Range", start + size, 1, shape=(ROWS,)), rows - 1)
        return function(*(take(each, places) for each in inputs))

    return [
        each.reshape(each.shape[1:]).then("Slice", [0], graph.rows)
        for each in loop(graph, count.name, block)
    ]


def row_count(tensor: Tensor) -> Array:
    """The length of the first axis when the graph runs, as (1,)."""
    return tensor.then("Shape", end=1, shape=(1,), dtype=_WHOLE)


def refusing(wrong: Array, message: str, value: Array) -> Array:
    """`value`, unless any of `wrong` holds. Then the run fails with `message`.

    ONNX cannot raise, but an index out of range is an error that quotes its node's name.
    """
    index = wrong.reshape(-1).any(0).astype(np.int64)
    name = f"{message} ({value.graph.new_name()})"  # no two nodes may share one
    return value[None].then("Gather", index, name=name, shape=value.shape)


def given_or(optional: Tensor, default: float) -> Array:
    """An input of ONNX's optional type, or `default` in every place if the caller left it out."""
    graph, branches = optional.graph, {}
    filled = np.broadcast_to(default, optional.shape)
    for branch, value in [
        ("then_branch", lambda: optional.then("OptionalGetElement")),
        ("else_branch", lambda: lifted(graph, [filled])[0].then("Identity")),
    ]:
        with graph.scope() as nodes:
            result = value()
        branches[branch] = helper.make_graph(nodes, branch, [], [declared(result)])
    return optional.then("OptionalHasElement").then("If", **branches)
