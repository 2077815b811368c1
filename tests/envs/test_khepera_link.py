"""The serial link, over a pseudo-terminal with the simulator behind it."""

import os
import select
import signal
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import pytest

from foretree.envs.experience import Step
from foretree.envs.khepera import Khepera, RobotError, link
from foretree.envs.khepera.simulator import SimulatedRobot
from foretree.planning.limits import MoveLimits
from foretree.runs.checkpoint import checkpoint_at
from foretree.support.errors import CheckpointError, InputError, MissingExtraError

pytest.importorskip("serial")
termios = pytest.importorskip("termios")


class Firmware:
    """Answers as a Khepera does. `faults` maps a command to the replies to give it first."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        self.port = os.ttyname(self.slave)
        self.body = SimulatedRobot(np.random.default_rng(0), -80, 0, 0)
        self.wheels, self.commands, self.faults = (0, 0), [], {}
        self.moved, self.off = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def serve(self):
        pending = b""
        while not self.off.is_set():
            if select.select([self.master], [], [], 0.02)[0]:
                *lines, pending = (pending + os.read(self.master, 1024)).split(b"\n")
                for command in map(bytes.decode, lines):
                    self.commands.append(command)
                    reply = self.obey(command).encode() + b"\r\n"
                    faults = self.faults.get(command)
                    os.write(self.master, faults.pop(0) if faults else reply)
        os.close(self.master)

    def obey(self, command):
        if command.startswith("D,"):
            self.wheels = tuple(map(int, command.split(",")[1:]))
            if any(self.wheels):
                self.body.drive(*self.wheels)
                self.moved.set()
            return "d"
        if command == "N":
            return "n," + ",".join(str(round(value)) for value in self.body.proximity())
        if command == "T,2,N":
            return "t,2,n," + ",".join(map(str, self.body.picture()))
        return "z,Protocol error"

    def unplug(self):
        self.off.set()
        self.thread.join()


@pytest.fixture
def firmware():
    firmware = Firmware()
    yield firmware
    firmware.unplug()
    os.close(firmware.slave)


@pytest.fixture
def robot(firmware):
    robot = link.SerialRobot(firmware.port, 9600, timeout=0.5)
    yield robot
    robot.close()


def test_the_same_task_runs_over_the_line(firmware, monkeypatch):
    monkeypatch.setattr(link, "sleep", lambda _: None)
    with gym.make("foretree/Khepera-v0", port=firmware.port, timeout=10) as env:
        (picture, info), over = env.reset(seed=0), False
        assert sum(c.startswith("D") and c != "D,0,0" for c in firmware.commands) >= 200
        while not over:
            assert firmware.wheels == (0, 0)
            left = (31.5 - np.flatnonzero(picture < 150).mean()) / 16
            picture, _, terminated, truncated, info = env.step(np.array([-left, left]))
            over = terminated or truncated
    assert info["success"]
    assert firmware.body.distance < 95
    assert firmware.wheels == (0, 0)


def test_the_line_has_8_data_bits_2_stop_bits_and_the_chosen_rate(firmware):
    with Khepera(port=firmware.port, baudrate=38400, timeout=10):
        _, _, control, _, _, rate, _ = termios.tcgetattr(firmware.slave)
    wanted = termios.CS8 | termios.CSTOPB
    assert control & (termios.CSIZE | termios.CSTOPB | termios.PARENB) == wanted
    assert rate == termios.B38400


def test_a_step_is_a_tenth_of_a_second_at_whole_speeds(firmware, robot):
    start = time.monotonic()
    robot.drive(7.6, -3.2)
    assert time.monotonic() - start >= 0.1
    assert firmware.commands == ["D,0,0", "D,8,-3", "D,0,0"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [(b"", "did not answer"), (b"\xff\xfe\r\n", "it sent"), (b"z,No\r\n", "refused")],
)
def test_the_wheels_stop_when_a_command_fails(firmware, robot, reply, message):
    firmware.faults["D,5,5"] = [reply]
    with pytest.raises(RobotError, match=message):
        robot.drive(5, 5)
    assert firmware.commands[1:3] == ["D,5,5", "D,0,0"]
    assert len(robot.picture()) == 64


def test_a_lost_reply_does_not_prolong_the_step(firmware):
    firmware.faults["D,5,5"] = [b""]
    robot = link.SerialRobot(firmware.port, 9600, timeout=60)
    driving = threading.Thread(target=robot.drive, args=(5, 5))
    driving.start()
    deadline = time.monotonic() + 10
    while len(firmware.commands) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    seen = list(firmware.commands)
    os.write(firmware.master, b"d\r\n")  # it was only late
    driving.join()
    robot.close()
    assert seen[1:3] == ["D,5,5", "D,0,0"]


def test_a_resumed_run_drives_to_the_same_target(firmware, tmp_path):
    def resumed(**options):
        with (
            Khepera(port=firmware.port, timeout=10, **options) as env,
            checkpoint_at(tmp_path / "run", env, 0.9, 0, MoveLimits()) as checkpoint,
        ):
            picture = env.target.picture
            rest = 0.0, picture, True, False, 0, 1.0, None, None
            checkpoint.journal.append(Step(picture, np.zeros(2), *rest))
            return picture

    first = resumed()
    firmware.body.drive(-40, -40)
    assert not np.array_equal(firmware.body.picture(), first)
    assert np.array_equal(resumed(), first)
    with pytest.raises(CheckpointError, match="another target"):
        resumed(target=firmware.body.picture())


def test_an_unconfirmed_stop_is_repeated_reported_and_tried_again_on_closing(firmware, robot):
    firmware.faults["D,0,0"] = [b"z\r\n"] * 3
    with pytest.raises(RobotError, match="switch the robot off"):
        robot.drive(5, 5)
    robot.close()
    assert firmware.commands[2:] == ["D,0,0"] * 4


@pytest.mark.parametrize(
    "reply",
    [b"n,1,2,3\r\n", b"n,1,2,3,4,5,6,7,x\r\n", b"n,1,2,3,4,5,6,7,1024\r\n", b"n,1,2,3,4,5,6,7,8"],
)
def test_a_damaged_reading_is_never_used(firmware, robot, reply):
    firmware.faults["N"] = [reply]
    with pytest.raises(RobotError, match="cable"):
        robot.proximity()


def test_stray_lines_are_skipped(firmware, robot):
    firmware.faults["N"] = [b"d\r\nn,1,2,3,4,5,6,7,8\r\nn,9,9,9,9,9,9,9,9\r\n"]
    assert robot.proximity() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert robot.proximity() != [9] * 8


def test_a_lost_or_closed_connection_is_named(firmware, robot):
    firmware.unplug()
    with pytest.raises(RobotError, match="lost"):
        robot.picture()
    robot.close()
    with pytest.raises(RobotError, match="closed"):
        robot.picture()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "exit"])
def test_the_wheels_stop_when_the_program_ends_during_a_step(firmware, ending):
    # The child's step lasts until the test sends a line, so the ending surely falls inside it.
    script = """if True:
        import signal, sys, threading, time
        from foretree.envs.khepera import link
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        robot = link.SerialRobot(sys.argv[1], 9600, 10)
        if sys.argv[2] == "exit":
            driving = threading.Event()
            link.sleep = lambda _: (driving.set(), time.sleep(60))
            threading.Thread(target=robot.drive, args=(5, 5), daemon=True).start()
            driving.wait()
        else:
            link.sleep = lambda _: input()
            robot.drive(5, 5)
    """
    command = [sys.executable, "-c", script, firmware.port, ending]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert firmware.moved.wait(60)
        if ending != "exit":
            child.send_signal(getattr(signal, ending))
        child.communicate(b"\n", timeout=60)
    assert child.returncode == (0 if ending == "exit" else -getattr(signal, ending))
    assert firmware.commands == ["D,0,0", "D,5,5", "D,0,0"]


def test_a_robot_that_does_not_face_the_pole_needs_a_saved_target(firmware):
    firmware.body.heading = np.pi
    with pytest.raises(InputError, match="no pole") as kept:
        Khepera(port=firmware.port, timeout=10)
    saved = Khepera().target.picture
    with Khepera("rgb_array", port=firmware.port, timeout=10, target=saved) as env:
        assert np.array_equal(env.render()[-1, ::6, 0], saved)
    del kept  # until here its traceback kept the failed environment alive, yet the port was free


def test_bad_settings_are_named(tmp_path, monkeypatch):
    port = tmp_path / "missing"
    with pytest.raises(RobotError, match="Cannot open"):
        Khepera(port=port)
    for name, value in [("timeout", 0), ("timeout", None), ("baudrate", 0), ("port", 3)]:
        with pytest.raises(InputError, match=name):
            Khepera(**{"port": port, name: value})
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(MissingExtraError, match="robot"):
        Khepera(port=port)
