"""Frames come from other parties, so reading one may fail in one way only."""

import ast
import importlib
import pkgutil
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import hanse.federation
from hanse.arrays import Array, Floats, Named
from hanse.errors import ProtocolError
from hanse.federation.class_scores import AboutOutputs
from hanse.federation.gradient.reviews import OfSomeSites
from hanse.federation.messages import Notice, Question
from hanse.network import wire
from hanse.network.protocol import (
    PURPOSES,
    Announcement,
    Command,
    Failure,
    Greet,
    Letters,
    Standing,
    Version,
    reply_type,
)
from tests.support import cohort, study, watch

EXPECTED = [Command, Announcement, Standing, Failure, Named, dict[str, bytes], list[str], int, None]


def framed(header, data=b""):
    start = len(header).to_bytes(4) + header
    return start + bytes(-len(start) % wire.ALIGNMENT) + data


def read_safely(frame, expected):
    tracemalloc.start()
    began = time.process_time()
    try:
        with suppress(ProtocolError):
            wire.decode(frame, expected)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000 + 100 * len(frame)
        assert time.process_time() - began < 1
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def real_frames():
    """A command and a reply of each kind that a study sends, with their types."""
    with pytest.MonkeyPatch.context() as patch:
        _, traffic = watch(study(cohort(), data={"features": ["age", "smoker", "stage"]}), patch)
    kinds = {type(message): (message, reply) for _, message, reply in [*traffic.replies, *traffic.blocks]}
    kinds[Letters] = Letters({"a": {"b": b"sealed"}}), None
    frames = [(wire.to_bytes(Command("run", 1, Version("", 0), message)), Command) for message, _ in kinds.values()]
    replies = [(reply, reply_type(message)) for message, reply in kinds.values()]
    return frames + [(wire.to_bytes(reply), expected) for reply, expected in replies if expected]


def test_real_frames_round_trip(real_frames):
    assert len(real_frames) > 20
    for frame, expected in real_frames:
        again = wire.to_bytes(wire.decode(frame, expected))
        assert wire.to_bytes(wire.decode(again, expected)) == again


@settings(max_examples=200)
@given(st.binary(max_size=200), st.sampled_from(EXPECTED))
def test_arbitrary_bytes(data, expected):
    read_safely(data, expected)
    read_safely(framed(data, bytes(64)), expected)


SPLICES = [b"\xdd\xff\xff\xff\xff", b"\xdd\x01\0\0\0", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\xc0"]
SPLICES += [b"\xcf" + b"\xff" * 8, b"\xd3\x80" + bytes(7), b"\xc7\x0c\xff" + bytes(4) + b"\x7f" * 8, b"\x81\x90\x90"]


@settings(max_examples=400)
@given(st.data())
def test_mutated_frames(real_frames, data):
    frame, expected = data.draw(st.sampled_from(real_frames))
    end = 4 + int.from_bytes(frame[:4])
    header = bytearray(frame[4:end])
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(header)))
        header[place : place + data.draw(st.integers(0, 2))] = data.draw(
            st.binary(max_size=2) | st.sampled_from(SPLICES)
        )
    read_safely(framed(bytes(header), frame[end + -end % wire.ALIGNMENT :]), expected)
    read_safely(frame[: data.draw(st.integers(0, len(frame)))], expected)


@pytest.mark.parametrize("splice", SPLICES)
@pytest.mark.parametrize("expected", [list[str], list[list[int]], tuple[int, ...], Named, Array, Any])
def test_claimed_lengths_and_odd_values(splice, expected):
    for before in (b"", b"\x91", b"\x81\xa1a", b"\x81\xa1a\x93\xa3<f8"):
        read_safely(framed(before + splice), expected)


@pytest.mark.parametrize("level", [b"\x91", b"\x81\xa1a", b"\xdc\xff\xff"])
@pytest.mark.parametrize(("before", "expected"), [(b"\x81\xa1a", Named), (b"\x81\xa1a", Command), (b"", Any)])
def test_deep_nesting(level, before, expected):
    frame = framed(before + level * 100_000 + b"\xc0")
    read_safely(frame, expected)
    with pytest.raises(ProtocolError):
        wire.decode(frame, expected)


@pytest.mark.parametrize("message", [{"type": "os.system"}, {"type": "Question"}, {"type": "Greet", "more": 1}, {}])
def test_only_known_messages_are_read(message):
    command = {"run": "run", "serial": 1, "standing": {"roster": "", "notices": 0}}
    assert wire.decode(wire.to_bytes(command | {"message": {"type": "Greet"}}), Command).message == Greet()
    with pytest.raises(ProtocolError):
        wire.decode(wire.to_bytes(command | {"message": message}), Command)


@pytest.mark.parametrize(
    "second",
    [
        ["<f8", [2], 0],  # Overlaps the first.
        ["<f8", [3], 16],
        ["<f8", [1], 17],
        ["<f8", [-1], 16],
        ["<f8", [2], -16],
        ["<f8", [2**62, 2**62], 16],
        ["<f8", [0, 2**63], 16],
        ["<f8", [1] * 33, 16],
        ["<i8", [2], 16],
        ["|O", [2], 16],
        "text",
    ],
)
def test_an_array_must_lie_in_its_own_place(second):
    def read(pointer):
        return wire.decode(framed(msgspec.msgpack.encode([["<f8", [2], 0], pointer]), bytes(32)), list[Floats])

    assert len(read(["<f8", [2], 16])) == 2
    with pytest.raises(ProtocolError):
        read(second)


SHAPES = arrays.array_shapes(min_dims=0, min_side=0)


@given(st.lists(arrays.arrays(st.sampled_from(["<f4", "<f8", "<i8", ">f8"]), SHAPES), max_size=4))
def test_arrays_keep_their_type_and_bits(values):
    values = [*(value.T for value in values), np.array([0x7FF8_0000_0000_0123, -(2**63), 1]).view(np.float64)]
    for sent, read in zip(values, wire.decode(wire.to_bytes(values), list[Array]), strict=True):
        assert (read.dtype, read.shape) == (sent.dtype.newbyteorder("<"), sent.shape)
        assert read.tobytes() == sent.astype(read.dtype).tobytes()


@given(st.integers(0, 9000), st.sampled_from([64, 1000, 1 << 18]))
def test_a_frame_can_be_sent_from_any_byte(start, size):
    value = {"small": np.arange(3), "empty": np.zeros(0), "large": np.arange(1000.0), "zeros": np.zeros(2)}
    assert b"".join(wire.Frame(value).chunks(start, size)) == wire.to_bytes(value)[start:]


def test_every_question_and_notice_has_a_purpose():
    def descendants(kind):
        return {each for child in kind.__subclasses__() for each in (child, *descendants(child))}

    for module in pkgutil.walk_packages(hanse.federation.__path__, "hanse.federation."):
        importlib.import_module(module.name)
    kinds = {kind for kind in descendants(Question) | descendants(Notice) if kind.__module__.startswith("hanse.")}
    assert len(kinds) > 20
    assert not kinds - {AboutOutputs, OfSomeSites} - set(PURPOSES)  # Those two are only bases.


def test_nothing_imports_pickle():
    imported = set()
    for path in Path(hanse.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add((node.module or "").partition(".")[0])
    assert "msgspec" in imported
    assert not imported & {"pickle", "_pickle", "cloudpickle", "dill", "joblib", "marshal", "shelve"}
