"""Tasks for the tests, in a module that other processes can import."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from foretree.regressors.trees.grow import Grower
from foretree.support.parallel import map_threads, thread_count
from foretree.support.workers import map_tasks


class Counted:
    """Data that notes each process it arrives in, as a line in a file."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def __setstate__(self, state):
        vars(self).update(state)
        with self.path.open("a") as file:
            print(os.getpid(), file=file)

    def arrivals(self):
        return sorted(map(int, self.path.read_text().split()))


def scaled(factor, item):
    return factor / item


def slowly(shared, item):
    time.sleep(0.05)
    return item, os.getpid()


def dying_once(counted, item):
    if item == 5 and not (mark := counted.path.with_name("died")).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return slowly(counted, item)


def forest(table, seed):
    targets = np.random.default_rng(seed).normal(size=(len(table._places), 2))
    grown, gains = table.grow(targets, n_trees=7, rng=np.random.default_rng(seed))
    return b"".join(part.tobytes() for part in (grown.nodes, grown.values, grown.roots, gains))


def random_table(kind=np.float32):
    return Grower(np.random.default_rng(0).uniform(0, 200, (500, 20)).astype(kind))


def whereabouts(*_):
    return os.getpid(), threading.get_ident()


def nesting(*_):
    """Whether inner work stayed on this thread, and the threads that this task may use."""
    inner = map_tasks(whereabouts, None, range(3)) + map_threads(whereabouts, range(3), 2)
    blas = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    return set(inner) == {whereabouts()}, thread_count(4), blas


def endless(folder, item):
    """Work in short pieces, as growing trees is, that notes its start and its end."""
    Path(folder, f"began {item}").touch()
    try:
        map_threads(time.sleep, [0.01] * 6000, 1)
    finally:
        Path(folder, f"ended {item}").touch()
