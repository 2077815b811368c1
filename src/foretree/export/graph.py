"""An ONNX graph under construction: its nodes, its constants and the names of its values."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from foretree.support.errors import InputError

#: An ONNX file is one protobuf message, which cannot reach 2 GiB. The rest is room for the nodes.
MAX_BYTES = 2_100_000_000


class Graph:
    """Names of its own never collide with `reserved` ones, and equal constants are stored once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[object, ...], TensorProto] = {}
        self.rows = ""  #: the value (1,) that holds the number of rows in the current scope
        self._bytes = 0
        taken = set(reserved)
        self._names = (name for i in count() if (name := f"_{i}") not in taken)

    def new_name(self) -> str:
        return next(self._names)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is a value's name, or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [self.new_name()], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, value: Any) -> str:
        array = np.asarray(value, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = (array.dtype, array.shape, hashlib.sha256(content).digest())
        if key not in self.constants:
            self.make_room(len(content))
            self.constants[key] = numpy_helper.from_array(array, self.new_name())
        return self.constants[key].name

    def make_room(self, size: int) -> None:
        """Count `size` more bytes, before they are built."""
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise InputError(
                "This policy needs more than the 2 GB that an ONNX file can hold. Fit it with "
                "fewer trees or fewer rows, or export it without its look-ahead."
            )

    @contextmanager
    def scope(self) -> Iterator[list[NodeProto]]:
        """Collect the nodes of a loop's body or a branch. They may use values from outside."""
        outer, self.nodes = (self.nodes, self.rows), []
        yield self.nodes
        self.nodes, self.rows = outer
