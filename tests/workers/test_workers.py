"""`map_tasks` in threads, and on a real Dask cluster that listens on loopback only."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits
from typer.testing import CliRunner
from workers import chores

import foretree as ft
from foretree.cli import app
from foretree.experiments import pixels
from foretree.experiments.anticipation_runs import Condition, run, run_all
from foretree.regressors.trees import grow
from foretree.support.errors import ClusterError, MissingExtraError
from foretree.support.workers import cluster, map_tasks

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals")
distributed = pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Site:
    """`dask scheduler`, and any number of `dask worker`."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, []
        file = folder / "scheduler.json"
        self.scheduler = self.dask("scheduler", "--port", "0", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False, timeout=5)
        stack.callback(self.client.close)

    def dask(self, *arguments, first=()):
        path = os.pathsep.join(map(str, [*first, Path(__file__).parent.parent]))
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK],
            env=os.environ | {"PYTHONPATH": path, "DASK_TEMPORARY_DIRECTORY": str(self.folder)},
            stderr=subprocess.DEVNULL,
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def add_workers(self, count, first=()):
        options = "worker", self.address, "--no-nanny", "--nthreads", 2
        self.workers += [self.dask(*options, first=first) for _ in range(count)]
        until(lambda: set(self.client.run(os.getpid, on_error="return").values()) >= self.pids)

    @property
    def pids(self):
        return {worker.pid for worker in self.workers if worker.poll() is None}

    def held(self):
        return sum(map(len, self.client.has_what().values()))


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("dask"), stack)


@pytest.fixture
def site(shared_site):
    shared_site.add_workers(2 - len(shared_site.pids))
    return shared_site


@pytest.fixture(params=["threads", "dask"])
def anywhere(request):
    if request.param == "threads":
        yield
    else:
        with cluster(request.getfixturevalue("site").address):
            yield


@contextmanager
def ctrl_c_when(condition):
    def press():
        until(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_results_come_in_order_and_errors_as_they_are(anywhere):
    assert map_tasks(chores.scaled, 12, [4, 1, 3]) == [3, 12, 4]
    assert map_tasks(chores.scaled, 12, []) == []
    with pytest.raises(ZeroDivisionError):
        map_tasks(chores.scaled, 12, [4, 0, 3])


def test_a_task_has_one_thread(anywhere):
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        assert map_tasks(chores.nesting, None, range(4)) == [(True, 1, {1})] * 4
        assert threadpool_info() == before


def test_ctrl_c_stops_running_tasks_and_drops_the_rest(anywhere, tmp_path):
    start = time.monotonic()
    with ctrl_c_when(lambda: any(tmp_path.glob("began*"))):
        map_tasks(chores.endless, tmp_path, range(1000))
    time.sleep(0.5)
    until(lambda: len([*tmp_path.glob("began*")]) == len([*tmp_path.glob("ended*")]))
    assert time.monotonic() - start < 40  # a task takes a minute
    assert len([*tmp_path.glob("began*")]) < 500


def test_local_work_stays_and_other_work_must_pickle(site):
    lock = threading.Lock()
    with cluster(site.address):
        assert {pid for pid, _ in map_tasks(chores.whereabouts, lock, "ab", local=True)} == {
            os.getpid()
        }
        with pytest.raises(ClusterError, match="cannot be sent"):
            map_tasks(chores.whereabouts, lock, "ab")


def test_shared_data_reaches_each_worker_once_and_then_leaves(site, tmp_path):
    counted = chores.Counted(tmp_path / "arrivals")
    with cluster(site.address):
        assert {pid for _, pid in map_tasks(chores.slowly, counted, range(40))} == site.pids
        until(lambda: not site.held())
    assert counted.arrivals() == sorted(site.pids)


@pytest.mark.parametrize("kind", [np.uint8, np.float64])
def test_a_table_travels_once_for_all_its_forests_which_equal_local_ones(site, monkeypatch, kind):
    table, sent, scatter = chores.random_table(kind), [], distributed.Client.scatter
    local = [chores.forest(table, seed) for seed in range(3)]

    def spy(client, data, workers, **options):
        (parcel,) = data.values()
        sent.extend(workers * (table._blocks.tobytes() in parcel.packed))
        return scatter(client, data, workers=workers, **options)

    monkeypatch.setattr(distributed.Client, "scatter", spy)
    with cluster(site.address):
        assert chores.forest(table, 0) == local[0]
        assert not sent  # too small to pay
        monkeypatch.setattr(grow, "CLUSTER_WORK", 0)
        monkeypatch.setattr(grow, "_TASK_WORK", 3000)
        for seed in range(3):
            assert chores.forest(table, seed) == local[seed]
            site.client.amm.run_once()  # Dask's own sweep for copies that it finds redundant
        assert map_tasks(chores.forest, table, range(3)) == local
        assert sorted(sent) == sorted(site.client.nthreads())
        table = None
        until(lambda: not site.held())


def test_fit_and_both_reproductions_equal_the_local_ones(site, monkeypatch, tmp_path):
    data, trial = ft.collect("CartPole-v1", steps=200), Condition("Khepera", "sgd", 1, 0, 2, 4)

    def everything():
        ft.fit(data, discount=0.9, model=False, trees=4).save(tmp_path / "policy")
        figures = pixels.reproduce(tmp_path, seeds=1, sizes=(500,), tile_sizes=(50,))
        return (tmp_path / "policy").read_bytes(), figures, list(run_all([trial], 1))

    monkeypatch.setattr(pixels, "figure", lambda *_: ExitStack())
    for name in ("_draw_task", "_draw_percept", "_draw_learning", "_curves"):
        monkeypatch.setattr(pixels, name, lambda *_: None)
    local = everything()
    assert local[2] == [run(trial)]
    monkeypatch.setattr(grow, "CLUSTER_WORK", 0)
    monkeypatch.setattr(pixels, "learn", None)  # only the workers can still learn
    monkeypatch.setattr("foretree.learners.published.maire.anticipative_rl", None)
    monkeypatch.setattr(grow, "grow_trees", None)
    with cluster(site.address):
        assert everything() == local


def test_a_killed_worker_loses_no_task(site, tmp_path):
    counted, pids = chores.Counted(tmp_path / "arrivals"), site.pids
    with cluster(site.address):
        results = map_tasks(chores.dying_once, counted, range(30))
    assert [item for item, _ in results] == list(range(30))
    assert len(site.pids) == 1
    assert counted.arrivals() == sorted(pids)


def test_data_lost_with_its_workers_is_sent_again(tmp_path, monkeypatch):
    """On a `LocalCluster`, which starts a new worker in place of one that dies."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))
    monkeypatch.setattr(grow, "CLUSTER_WORK", 0)
    counted, table = chores.Counted(tmp_path / "arrivals"), chores.random_table()
    local = chores.forest(table, 0)
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **places) as made,
        cluster(made.scheduler_address, timeout=100),
    ):
        assert chores.forest(table, 0) == local
        results = map_tasks(chores.dying_once, counted, range(9))
        assert chores.forest(table, 0) == local
    assert [item for item, _ in results] == list(range(9))
    assert len(set(counted.arrivals())) == len(counted.arrivals()) == 2


def test_an_unfit_cluster_is_an_error_and_no_hang(tmp_path):
    (tmp_path / "foretree-0.0.1.dist-info").mkdir()
    (tmp_path / "foretree-0.0.1.dist-info/METADATA").write_text("Name: foretree\nVersion: 0.0.1\n")
    with ExitStack() as stack:
        site = Site(tmp_path, stack)
        with pytest.raises(ClusterError, match="no worker"), cluster(site.address, timeout=1):
            pass
        site.add_workers(1, first=[tmp_path])
        wanted = f"has foretree 0.0.1. Install foretree {version('foretree')}"
        with pytest.raises(ClusterError, match=wanted), cluster(site.address):
            pass
        site.client.run(exec, "import sys; sys.modules['foretree.support.remote'] = None")
        with pytest.raises(ClusterError, match="has no usable foretree"), cluster(site.address):
            pass
        site.workers.pop().kill()
        until(lambda: not site.client.nthreads())
        site.add_workers(1)
        with cluster(site.address, timeout=2):
            with pytest.raises(ClusterError, match="no worker"):
                map_tasks(chores.dying_once, chores.Counted(tmp_path / "arrivals"), range(9))
            site.client.close()
            threading.Timer(0.3, site.scheduler.kill).start()
            with pytest.raises(ClusterError, match="was lost"):
                map_tasks(chores.slowly, None, range(9))


def test_an_unreachable_scheduler_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with (
            pytest.raises(ClusterError, match=f"Cannot reach .* {address}"),
            cluster(address, timeout=0.5),
        ):
            pass


@pytest.mark.parametrize(
    "command", ["reproduce pixels", "reproduce anticipation", "train CartPole-v1 --steps 9"]
)
def test_the_option_names_a_missing_extra(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    options = ["--output", str(tmp_path / "out"), "--scheduler", "tcp://127.0.0.1:0"]
    error = CliRunner().invoke(app, [*command.split(), *options]).exception
    assert isinstance(error, MissingExtraError)
    assert 'pip install "dask[distributed]' in str(error)
    assert not any(tmp_path.iterdir())
