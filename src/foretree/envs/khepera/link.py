"""A real Khepera, through its serial protocol. No real robot has been tried."""

import math
import os
import signal
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic, sleep

import numpy as np

from foretree.envs.khepera.robot import CONTACT, PIXELS, SENSORS, STEP_SECONDS, Robot
from foretree.support.atomic import PathLike
from foretree.support.errors import ForetreeError, InputError, import_extra, require_whole

STOP = "D,0,0"
_STOP_ATTEMPTS = 3
_LONGEST_REPLY = 1024  # bytes; a picture takes at most 263
_HALTING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGBREAK")


class RobotError(ForetreeError, OSError):
    """The robot cannot be reached, or did not answer as its protocol says."""


class SerialRobot(Robot):
    """The wheels turn only inside `drive`.

    So the robot is at rest while the program reads sensors, thinks, learns or crashes, and a step
    moves it as far as in the simulator however slow the line is.
    """

    def __init__(self, port: PathLike, baudrate: int, timeout: float) -> None:
        self._line = _Line(port, baudrate, timeout)
        # Also runs at exit, which may cut a background thread off in the middle of `drive`.
        self._release = weakref.finalize(self, self._line.close)
        try:
            self._line.ask(STOP)  # tests the line, and halts what another program left running
        except BaseException:
            self._release()
            raise

    def drive(self, left: float, right: float) -> None:
        with _signals_held():
            self._line.pulse(f"D,{round(left)},{round(right)}", STEP_SECONDS)

    def proximity(self) -> Sequence[float]:
        return self._line.read("N", SENSORS, CONTACT)

    def picture(self) -> np.ndarray:
        return np.array(self._line.read("T,2,N", PIXELS, 255), np.uint8)

    def close(self) -> None:
        self._release()


class _Line:
    """Commands and replies: ASCII lines with 8 data bits, 2 stop bits and no parity."""

    def __init__(self, port: PathLike, baudrate: int, timeout: float) -> None:
        if not isinstance(port, str | os.PathLike):
            raise InputError(f"port must name a serial port, such as 'COM3', not {port!r}.")
        require_whole("baudrate", baudrate)
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        serial = import_extra("serial", "robot")
        self.name, self.timeout = os.fspath(port), timeout
        self.moving = False  #: whether the wheels may be turning
        self._stray = ""  # the last line since a command that was no reply to it
        try:
            self._port = serial.Serial(
                self.name,
                baudrate,
                stopbits=serial.STOPBITS_TWO,
                timeout=timeout,
                write_timeout=timeout,
                exclusive=True,
            )
        except (OSError, ValueError) as error:
            raise RobotError(f"Cannot open the port {self.name}: {error}") from error

    def ask(self, command: str) -> str:
        """Send a command, and give what its reply holds after the echo of its name."""
        self._send(command)
        return self._reply(command)

    def pulse(self, command: str, seconds: float) -> None:
        """Set the wheels turning, and stop them after so long, whether or not a reply has come."""
        start, self.moving = monotonic(), True
        try:
            self._send(command)
            sleep(max(0.0, start + seconds - monotonic()))
            with self._connected():
                heard = self._port.read(self._port.in_waiting)
            if not heard.endswith(b"d\r\n"):
                self._write(STOP)
                self._reply(command, heard)
                self._reply(command)  # the two replies look alike, so it takes both to confirm
                self.moving = False
        finally:
            if self.moving:
                self.stop()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, TypeError) as error:  # pyserial raises TypeError for some closed ports
            raise RobotError(f"The connection to {self.name} is lost or closed: {error}") from error

    def _send(self, command: str) -> None:
        with self._connected():
            # A reply that came too late for an earlier command must not answer this one.
            self._port.read(self._port.in_waiting)
        self._stray = ""
        self._write(command)

    def _write(self, command: str) -> None:
        with self._connected():
            self._port.write(f"{command}\n".encode())

    def _reply(self, command: str, begun: bytes = b"") -> str:
        """The next reply that fits `command`. `begun` is what has been read of it already."""
        echo = "d" if command.startswith("D") else f"{command.lower()},"
        deadline = monotonic() + self.timeout
        with self._connected():
            while True:
                if not begun.endswith(b"\n"):
                    begun += self._port.read_until(b"\n", _LONGEST_REPLY)
                reply, begun = begun.decode("ascii", "replace"), b""
                if reply.endswith("\r\n") and reply.startswith((echo, "z")):
                    break
                self._stray = reply or self._stray
                if monotonic() >= deadline:
                    reply = ""
                    break
        if not reply:
            raise RobotError(
                f"The robot on {self.name} did not answer {command} within {self.timeout:g} s"
                + (f"; it sent {self._stray[:40]!r}. " if self._stray else ". ")
                + "Check its power, the cable and baudrate."
            )
        if not reply.startswith(echo):
            raise RobotError(f"The robot on {self.name} refused {command}: {reply.strip()!r}.")
        return reply[len(echo) :].strip()

    def read(self, command: str, count: int, largest: int) -> list[int]:
        """The `count` readings with which the robot answers `command`."""
        cells = (reply := self.ask(command)).split(",")
        if len(cells) != count or not all(c.isdigit() and int(c) <= largest for c in cells):
            raise RobotError(
                f"The robot on {self.name} answered {command} with {reply[:40]!r}, not with "
                f"{count} numbers from 0 to {largest}. Check the cable and baudrate."
            )
        return list(map(int, cells))

    def stop(self) -> None:
        """Stop the wheels, trying again if the robot does not confirm it."""
        for _ in range(_STOP_ATTEMPTS):
            try:
                self.ask(STOP)
            except RobotError as error:
                failure = error
            else:
                self.moving = False
                return
        raise RobotError(f"The wheels may still be turning: switch the robot off. {failure}")

    def close(self) -> None:
        with suppress(RobotError):  # the failed stop that left the wheels turning has said so
            if self.moving:
                self.stop()
        self._port.close()


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C, Ctrl-Z and `kill` until the block ends, as most skip all clean-up."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return
    held: list[int] = []
    numbers = [getattr(signal, name) for name in _HALTING_SIGNALS if hasattr(signal, name)]
    handlers = {n: handler for n in numbers if (handler := signal.getsignal(n)) is not None}
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: held.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held:
            signal.raise_signal(number)
