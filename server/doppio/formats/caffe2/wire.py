"""The little of protobuf's wire format that it takes to move bulk data without the protobuf package copying it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from doppio import _protos
from doppio._errors import Error

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_MAX_FIELD_HEADER_BYTES = 20


class Span(NamedTuple):
    """A stretch of a file."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self, file: BinaryIO) -> bytes:
        file.seek(self.start)
        data = file.read(self.size)
        if len(data) != self.size:
            raise Error("the file shrank while it was being read")
        return data


class Field(NamedTuple):
    number: int
    wire_type: int
    whole: Span
    payload: Span


@functools.cache
def _message_class(name: str) -> Any:
    return _protos.message_class("caffe2", f"caffe2.{name}")


def new(message_name: str, /, **fields: Any) -> Any:
    return _message_class(message_name)(**fields)


def parse(message_name: str, data: bytes) -> Any:
    message = new(message_name)
    try:
        message.ParseFromString(data)
    except (DecodeError, RecursionError, UnicodeDecodeError):
        raise Error(f"not a valid {message_name}: it is cut short, corrupt or nested too deeply") from None
    return message


def checked_text(value: str | bytes) -> str:
    """The value of a string field, which protobuf returns as bytes when it is not UTF-8."""
    if isinstance(value, bytes):
        raise Error(f"the name {value[:80]!r} is not UTF-8")
    return value


def fields(file: BinaryIO, message: Span) -> Iterator[Field]:
    """Where each field of a serialized message lies. Reads only their headers."""
    start = message.start
    while start < message.end:
        header = Span(start, min(start + _MAX_FIELD_HEADER_BYTES, message.end)).read(file)
        tag, header_size = _varint_at(header, 0)
        number, wire_type = divmod(tag, 8)
        if wire_type == DELIMITED:
            size, header_size = _varint_at(header, header_size)
        elif wire_type == VARINT:
            size = _varint_at(header, header_size)[1] - header_size
        elif wire_type in (FIXED32, FIXED64):
            size = 4 if wire_type == FIXED32 else 8
        else:
            raise Error(f"corrupt data at byte {start}")
        end = start + header_size + size
        if number == 0 or end > message.end:
            raise Error(f"the data at byte {start} is cut short or corrupt")
        yield Field(number, wire_type, Span(start, end), Span(start + header_size, end))
        start = end


def field_header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of payload in a length-delimited field."""
    header = bytearray()
    for value in (number << 3 | DELIMITED, size):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def _varint_at(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for position, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            return value, start + position + 1
    raise Error("the data is cut short or corrupt: a number does not end")
