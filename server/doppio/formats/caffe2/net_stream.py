"""Reads a binary NetDef an operator at a time.

An init net is almost all `floats` arguments, for which protobuf would need several times their size. Here the long
ones go from the file straight into arrays.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from doppio.formats.caffe2 import messages, wire
from doppio.formats.caffe2.wire import Span
from doppio.graph.dtypes import Array
from doppio.graph.net import Net, Op

_NET_OP, _OP_ARGUMENT, _ARGUMENT_NAME = 2, 5, 1  # field numbers
_FLOAT_TAG = messages.FLOATS_FIELD << 3 | wire.FIXED32
_LONG_BYTES = 1 << 16
_BLOCK_FLOATS = 1 << 17


def read_net(file: BinaryIO, advance: Callable[[int], None]) -> Net:
    """`advance` hears of the position in the file as it moves."""
    ops, rest = [], bytearray()
    for field in wire.fields(file, Span(0, file.seek(0, io.SEEK_END))):
        if (field.number, field.wire_type) == (_NET_OP, wire.DELIMITED):
            ops.append(_read_op(file, field.payload, advance))
        else:
            rest += field.whole.read(file)
        advance(field.whole.end)
    net = messages.net_from_bytes(bytes(rest))
    net.ops = ops
    return net


def _read_op(file: BinaryIO, message: Span, advance: Callable[[int], None]) -> Op:
    if message.size < _LONG_BYTES:
        return messages.op_from_bytes(message.read(file))
    parts: list[bytes] = []
    lists: dict[str, Array] = {}
    for number, wire_type, whole, payload in wire.fields(file, message):
        if (number, wire_type) == (_OP_ARGUMENT, wire.DELIMITED) and payload.size >= _LONG_BYTES and not lists:
            name = next(wire.fields(file, payload))
            if name.number == _ARGUMENT_NAME:
                floats = _read_floats(file, Span(name.whole.end, payload.end), advance)
                if floats is not None:
                    stub = name.whole.read(file)
                    lists[wire.parse("Argument", stub).name] = floats
                    parts += wire.field_header(_OP_ARGUMENT, len(stub)), stub
                    continue
        parts.append(whole.read(file))
    op = messages.op_from_bytes(b"".join(parts))
    op.args.update(lists)
    return op


def _read_floats(file: BinaryIO, run: Span, advance: Callable[[int], None]) -> Array | None:
    """None unless `run` is nothing but floats, each after its tag."""
    count, spare = divmod(run.size, messages.TAGGED_FLOAT.itemsize)
    if spare or not count:
        return None
    floats = np.empty(count, np.float32)
    for first in range(0, count, _BLOCK_FLOATS):
        out = floats[first : first + _BLOCK_FLOATS]
        start = run.start + first * messages.TAGGED_FLOAT.itemsize
        block = Span(start, start + out.size * messages.TAGGED_FLOAT.itemsize)
        tagged = np.frombuffer(block.read(file), messages.TAGGED_FLOAT)
        if (tagged["tag"] != _FLOAT_TAG).any():
            return None
        out[:] = tagged["value"]
        advance(block.end)
    return floats
