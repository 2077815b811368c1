"""What a Dask cluster costs: the same work in threads and on a cluster, with equal results.

python benchmarks/cluster.py [--scheduler ADDRESS]

With no address it starts a worker for each core here, so that the difference is all overhead.
"""

import argparse
import operator
import time
from contextlib import ExitStack

import numpy as np

import foretree as ft
from foretree.experiments.output import markdown_table
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.parallel import thread_count
from foretree.support.workers import map_tasks


def forests(rows, count, leaf):
    """Several forests on one table, as fitted Q iteration grows them."""

    def work():
        table, rng = Grower(rows), np.random.default_rng(0)
        targets = rows[:, :4].sum(axis=1, keepdims=True, dtype=float)
        limits = Limits(min_samples_leaf=leaf)
        grown = (table.grow(targets, n_trees=50, rng=rng, limits=limits)[0] for _ in range(count))
        return [hash(forest.nodes.tobytes() + forest.values.tobytes()) for forest in grown]

    return work


def cases():
    rng = np.random.default_rng(0)
    block = rng.random(12_500_000)
    images = rng.integers(0, 256, (40_000, 900), np.uint8)
    narrow = rng.random((250_000, 4), np.float32)
    return {
        "One empty task": lambda: map_tasks(operator.add, 0, [1]),
        "1,000 empty tasks": lambda: map_tasks(operator.add, 0, range(1000)),
        "100 empty tasks that share 100 MB": lambda: map_tasks(operator.getitem, block, range(100)),
        "2 forests on 40,000 x 900 pixels": forests(images, 2, 1),
        "A forest on 250,000 x 4, leaves of 1": forests(narrow, 1, 1),
        "A forest on 250,000 x 4, leaves of 40": forests(narrow, 1, 40),
    }


def timed(work):
    """The second run's seconds and result: the first loads code, on the workers too."""
    work()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler")
    address = parser.parse_args().scheduler
    with ExitStack() as stack:
        if address is None:
            from distributed import LocalCluster

            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            made = LocalCluster(n_workers=thread_count(None), threads_per_worker=1, **loopback)
            address = stack.enter_context(made).scheduler_address
        rows = []
        for name, work in cases().items():
            here, expected = timed(work)
            with ft.cluster(address):
                there, result = timed(work)
            rows.append([name, f"{here:.3f}", f"{there:.3f}", result == expected])
    print(markdown_table(["Work", "Threads (s)", "Cluster (s)", "Equal"], rows))


if __name__ == "__main__":
    main()
