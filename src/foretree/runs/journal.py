"""Steps in a file that only grows: a line for each, with a checksum. A crash tears only the last.

A line is the CRC-32 of a JSON object in eight hex digits, a space, and the object. Only an
episode's first step has a "start"; any other starts where the line before arrived.

SQLite was tried for this, and is no faster. On a full disk it loses the step just taken. One zeroed
sector in the middle of 5,000 steps hid 2,538 of them there, and 4 here.
"""

import json
import os
import time
import warnings
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from foretree.envs.experience import Step
from foretree.support.atomic import naming, sync

_SYNC_SECONDS = 1.0  # within an episode, the most that a power cut can lose
_FIRST_ROOM = 4096


class Journal:
    """Appends steps. Each reaches the system at once, and the disk when its episode ends.

    While it is open, the file ends in spaces for the next line to overwrite. A full disk thus
    fails the write that renews them, and never loses a step that has been taken.
    """

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path, self._file = path, path.open("r+b", buffering=0)
        self._episode: int | None = None
        self._synced, self._end = time.monotonic(), self._file.seek(0, os.SEEK_END)
        self._file.seek(max(self._end - 1, 0))
        try:
            self._write(b"" if self._file.read(1) in (b"", b"\n") else b"\n", _FIRST_ROOM)
        except BaseException:
            self.close()
            raise

    def append(self, step: Step) -> None:
        record = {
            "action": _packed(step.action),
            "reward": step.reward,
            "next": [_packed(step.next_observation), _packed(step.next_allowed)],
            "terminated": step.terminated,
            "truncated": step.truncated,
        }
        if step.episode != self._episode:
            record["start"] = [_packed(step.observation), _packed(step.allowed)]
        if self._episode is None:
            record["opening"] = True  # so a bad line just before this one is a crash's
        text = json.dumps(record, separators=(",", ":")).encode()
        # An episode's first line holds two observations, where the others hold one.
        self._write(b"%08x %s\n" % (zlib.crc32(text), text), 2 * len(text))
        self._episode = step.episode
        if step.terminated or step.truncated or time.monotonic() > self._synced + _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        with naming(self._path):
            sync(self._file.fileno())
        self._synced = time.monotonic()

    def close(self) -> None:
        with self._file:
            self._file.seek(self._end)
            self._file.truncate(self._end + len(self._file.read().rstrip(b" ")))
            self.sync()

    def _write(self, line: bytes, room: int) -> None:
        self._file.seek(self._end)
        rest = line + b" " * room
        with naming(self._path):
            while rest:
                rest = rest[self._file.write(rest) :]
        self._end += len(line)


def read_steps(path: Path) -> list[Step]:
    """Every intact step. An episode that a crash interrupted has no end flag."""
    steps, episode, state = list[Step](), -1, None
    for record in _records(path):
        if record is None:
            state = None
            continue
        if "start" in record or state is None:
            episode += 1
        if "start" in record:
            state = tuple(map(_unpacked, record["start"]))
        following = tuple(map(_unpacked, record["next"]))
        if state is not None:
            outcome = record["reward"], following[0], record["terminated"], record["truncated"]
            rest = episode, np.nan, state[1], following[1]
            steps.append(Step(state[0], _unpacked(record["action"]), *outcome, *rest))
        state = following
    return steps


def _records(path: Path) -> Iterator[dict[str, Any] | None]:
    """Each line's object, or None for a bad line. It warns of those that no crash explains."""
    damaged, suspects = list[int](), list[int]()
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            text = line[9:].rstrip()
            if not text or line[:9] != b"%08x " % zlib.crc32(text):
                suspects.append(number)
                yield None
                continue
            record = json.loads(text)
            damaged += [] if "opening" in record else suspects
            suspects = []
            yield record
    if damaged:
        warnings.warn(
            f"{len(damaged):,} line(s) of {path} are damaged, the first being line {damaged[0]:,}. "
            "Their steps are left out, and the step after each.",
            stacklevel=1,
        )


def _packed(array: Any) -> list[Any] | None:
    if array is None:
        return None
    return [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]


def _unpacked(packed: list[Any] | None) -> Any:
    if packed is None:
        return None
    kind, shape, text = packed
    return np.frombuffer(b64decode(text), np.dtype(kind)).reshape(shape)
