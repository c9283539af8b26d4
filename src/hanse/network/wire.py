"""Typed values as bytes, for messages and for checkpoints.

A frame is the length of a MessagePack header, the header, and then the raw arrays that it points to, so that a
model is never copied to be sent or read. The reader says which type it expects: a frame cannot name a class.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from hanse.errors import ProtocolError
from hanse.secure.groups import Bytes

ALIGNMENT = 16
MOST_HEADER_BYTES = 1 << 26
_LENGTH_BYTES = 4
_DTYPES = {name: np.dtype(name) for name in ("<f4", "<f8", "<i8")}
_Pointer = tuple[str, list[int], int]  # Type, shape and offset.


class Frame:
    def __init__(self, value: object) -> None:
        self._parts: list[Bytes] = []
        self.size = 0
        header = msgspec.msgpack.encode(value, enc_hook=self._pointer_to)
        start = len(header).to_bytes(_LENGTH_BYTES) + header
        self._parts.insert(0, start + bytes(-len(start) % ALIGNMENT))
        self.size += len(self._parts[0])

    def chunks(self, start: int = 0, size: int = 1 << 18) -> Iterator[Bytes]:
        """From byte `start` on. Small parts are joined and large ones cut."""
        small: list[Bytes] = []
        for part in self._parts:
            view, start = memoryview(part)[start:], max(start - len(part), 0)
            if len(view) < size // 64:
                small.append(view)
            else:
                yield from [b"".join(small)] if any(small) else []
                small = []
                yield from (view[place : place + size] for place in range(0, len(view), size))
        yield from [b"".join(small)] if any(small) else []

    def _pointer_to(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(f"{type(value)} cannot be sent.")
        dtype = _DTYPES[value.dtype.newbyteorder("<").str]
        data = np.ascontiguousarray(value, dtype).reshape(-1).view(np.uint8).data
        pointer, padding = (dtype.str, value.shape, self.size), bytes(-len(data) % ALIGNMENT)
        self._parts += [data, padding]
        self.size += len(data) + len(padding)
        return pointer


def decode(frame: Bytes, expected: Any) -> Any:
    """Arrays share the frame's memory."""
    view = memoryview(frame)
    length = int.from_bytes(view[:_LENGTH_BYTES])
    end = _LENGTH_BYTES + length
    if length > MOST_HEADER_BYTES or end > len(view):
        raise ProtocolError("A message is cut short, or too large.")
    arrays, unclaimed = view[end + -end % ALIGNMENT :], 0

    def array_at(annotation: Any, pointer: Any) -> Any:
        nonlocal unclaimed
        name, shape, offset = msgspec.convert(pointer, _Pointer)
        dtype = _DTYPES.get(name)
        if get_origin(annotation) is not np.ndarray or dtype is None or not _allows(annotation, dtype):
            raise ValueError("an array has the wrong type")
        # Arrays may not overlap, or a small frame could stand for a great deal of work.
        if len(shape) > 32 or min(shape, default=0) < 0 or offset < unclaimed or offset % ALIGNMENT:
            raise ValueError("an array is misplaced")
        unclaimed = offset + math.prod(shape) * dtype.itemsize
        if unclaimed > len(arrays):
            raise ValueError("an array lies outside the message")
        return np.frombuffer(arrays[offset:unclaimed], dtype).reshape(shape)

    try:
        return msgspec.msgpack.decode(view[_LENGTH_BYTES:end], type=expected, dec_hook=array_at)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError("A message is malformed.", evidence=str(error)[:200]) from error


def to_bytes(value: object) -> bytes:
    return b"".join(Frame(value).chunks())


def _allows(annotation: Any, dtype: np.dtype[Any]) -> bool:
    scalars: Sequence[Any] = get_args(get_args(annotation)[1])
    return scalars[0] in (Any, dtype.type)
