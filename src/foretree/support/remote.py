"""Tasks on a Dask cluster.

Shared data is scattered under a key of its own for each worker, and no task depends on those keys.
Dask therefore neither drops a copy as redundant between two batches of tasks, nor cancels tasks
when a copy dies with its worker. A task that finds no copy says so, and is submitted again.

joblib's Dask backend does not do for this: when the workers that hold scattered data die, it fails
the whole call, and after Ctrl-C it leaves running tasks to their end. The tests require otherwise.
"""

import io
import logging
import os
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from foretree.support.errors import ClusterError, InputError, import_extra
from foretree.support.parallel import as_task, one_blas_thread

_POLL = 0.5  # seconds between looks at which workers there are
_UNPACKING = threading.RLock()


class Lasting:
    """Unchanging data that stays on the workers while it lives, for any tasks that share it."""


@contextmanager
def connected(address: str, timeout: float) -> Iterator["Cluster"]:
    """A connection to a scheduler with at least one worker, all of which can run our tasks."""
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"A scheduler's address is like tcp://127.0.0.1:8786, not {address!r}.")
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address}: {error}. "
            "`dask scheduler` starts one, and prints its address."
        ) from error
    try:
        cluster = Cluster(client, address, timeout)
        cluster.workers()
        yield cluster
    finally:
        _close(client)


def _close(client: Any) -> None:
    """Without Dask's traceback of the attempt to reconnect that closing may interrupt."""
    logger = logging.getLogger("distributed.client")
    disabled, logger.disabled = logger.disabled, True
    try:
        with suppress(OSError):
            client.close()
    finally:
        logger.disabled = disabled


@dataclass
class _Copies:
    """One value's copies: for each worker's address, the future that keeps it there."""

    name: str = field(default_factory=lambda: f"foretree-{secrets.token_hex(8)}")
    futures: dict[str, Any] = field(default_factory=dict)

    def is_at(self, address: str) -> bool:
        return address in self.futures and self.futures[address].status == "finished"


class Cluster:
    """The client's side: it vets workers, gives each the data, and collects results."""

    def __init__(self, client: Any, address: str, timeout: float) -> None:
        self._client, self._address, self._timeout = client, address, timeout
        self._vetted: set[str] = set()
        self._lasting: WeakKeyDictionary[Lasting, _Copies] = WeakKeyDictionary()

    def workers(self) -> dict[str, int]:
        """Each worker's number of threads, by address. If there is none, this waits for one."""
        deadline = time.monotonic() + self._timeout
        with self._talking():
            while not (threads := self._client.nthreads()):
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"The Dask scheduler at {self._address} has had no worker for "
                        f"{self._timeout:g} s. Start one with: dask worker {self._address}"
                    )
                time.sleep(_POLL)
            if new := [address for address in threads if address not in self._vetted]:
                self._vet(new)
        return {address: count for address, count in threads.items() if address in self._vetted}

    def results(
        self, task: Callable[[Any, Any], Any], shared: Any, items: list[Any]
    ) -> Iterator[Any]:
        """`task(shared, item)` for each item, in order."""
        lasting: list[Lasting] = []
        packed, copies = self._packed((task, shared), lasting), _Copies()
        executor = self._client.get_executor(pure=False)
        running: dict[Future[Any], int] = {}
        unsent, done, given = list(range(len(items))), dict[int, bytes](), 0
        try:
            while given < len(items):
                workers = list(self.workers())
                for value in lasting:
                    if not all(map(self._lasting[value].is_at, workers)):
                        self._send(_dumps(value), self._lasting[value], workers)
                self._send(packed, copies, workers)
                with self._talking():
                    for index in unsent:
                        call = _dumps(_Call(_serve, (copies.name, _dumps(items[index]))))
                        running[executor.submit(pickle.loads, call)] = index
                unsent = []
                for future in wait(running, _POLL, FIRST_COMPLETED).done:
                    if (answer := self._answer(future)) is None:
                        unsent.append(running.pop(future))
                    else:
                        done[running.pop(future)] = answer
                while given in done:
                    yield pickle.loads(done.pop(given))
                    given += 1
        finally:
            with suppress(ClusterError), self._talking():
                executor.shutdown(wait=False)  # cancels what is queued
            copies.futures.clear()  # running tasks see their data go, and stop
            lasting.clear()

    def _vet(self, addresses: list[str]) -> None:
        ours, probe = _version(), _dumps(_Call(_version, ()))
        answers = self._client.run(pickle.loads, probe, workers=addresses, on_error="return")
        for address, theirs in answers.items():
            if theirs == ours:
                self._vetted.add(address)
            elif not isinstance(theirs, OSError):  # else it has just died
                has = (
                    f"foretree {theirs}"
                    if isinstance(theirs, str)
                    else f"no usable foretree ({theirs})"
                )
                raise ClusterError(
                    f"The Dask worker at {address} has {has}. "
                    f"Install foretree {ours} on every worker, and start them again."
                )

    def _packed(self, value: Any, lasting: list[Lasting]) -> bytes:
        """`value` pickled, with only a name for each `Lasting` in it. Those join `lasting`."""

        def name(part: Any) -> str | None:
            if not isinstance(part, Lasting):
                return None
            lasting.append(part)
            return self._lasting.setdefault(part, _Copies()).name

        return _dumps(value, name)

    def _send(self, packed: bytes, copies: _Copies, workers: list[str]) -> None:
        for address in workers:
            if copies.is_at(address):
                continue
            key = _key(copies.name, address)
            try:
                sent = self._client.scatter({key: _Parcel(packed)}, workers=[address], timeout=2)
            except Exception as error:
                time.sleep(_POLL)  # for the scheduler to notice, if the worker has just died
                if address in self.workers():
                    raise ClusterError(
                        f"Cannot send data to the Dask worker at {address}: {error!r}"
                    ) from error
            else:
                copies.futures[address] = sent[key]

    def _answer(self, future: Future[Any]) -> bytes | None:
        """A finished task's pickled result, or None if its worker lacked the data."""
        from distributed import KilledWorker

        try:
            answer: bytes | None = future.result()
        except KilledWorker as error:
            raise ClusterError(
                "Several Dask workers died running one task. They may need more memory."
            ) from error
        except (CancelledError, ImportError, AttributeError) as error:
            self.workers()  # a lost scheduler or an unfit new worker would explain it
            if isinstance(error, CancelledError):
                raise ClusterError(f"The scheduler at {self._address} cancelled a task.") from error
            raise
        return answer

    @contextmanager
    def _talking(self) -> Iterator[None]:
        lost = ClusterError(f"The connection to the Dask scheduler at {self._address} was lost.")
        try:
            if self._client.status == "running":
                yield
                return
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise lost from error
            raise
        raise lost


def _dumps(value: Any, name: Callable[[Any], str | None] | None = None) -> bytes:
    from cloudpickle import Pickler

    class Naming(Pickler):
        persistent_id = staticmethod(name or (lambda _: None))

    try:
        (Pickler if name is None else Naming)(file := io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ClusterError(f"This work cannot be sent across a Dask cluster: {error}.") from error
    return file.getvalue()


def _key(name: str, address: str) -> str:
    return f"{name}-{address}"


@dataclass
class _Call:
    """Unpickling this makes a call. The scheduler sees only bytes, so it needs no foretree."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def _version() -> str:
    return version("foretree")


@dataclass
class _Parcel:
    """Data on a worker. The first task to need it unpickles it, so a failure is that task's."""

    packed: bytes | None
    value: Any = None


class _AbsentError(Exception):
    """This worker has no copy of some data."""


def _serve(name: str, item: bytes) -> bytes | None:
    """On a worker: a task's pickled result, or None if its data is not here."""
    from distributed import get_worker

    worker: Any = get_worker()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers may share a GPU

    def unpacked(name: str) -> Any:
        if (parcel := worker.data.get(_key(name, worker.contact_address))) is None:
            raise _AbsentError
        with _UNPACKING:
            if parcel.packed is not None:
                parcel.value, parcel.packed = Reader(io.BytesIO(parcel.packed)).load(), None
        return parcel.value

    class Reader(pickle.Unpickler):
        persistent_load = staticmethod(unpacked)

    try:
        task, shared = unpacked(name)
        one_blas_thread()  # for good: the worker's threads are its share of the cores
        with as_task(lambda: _key(name, worker.contact_address) not in worker.data):
            return _dumps(task(shared, pickle.loads(item)))
    except (_AbsentError, CancelledError):
        return None
