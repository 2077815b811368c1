"""foretree's Extra-Trees against scikit-learn's, ydf's and LightGBM's: two threads, code warm.

python benchmarks/trees.py [--instructions native avx2] [--only TEXT] [--all] [--no-peers]

We grow 50 trees and the others, to save time, 2 to 10. So times are compared per tree, and errors
at the others' number of trees. `--all` adds more shapes and the memory, and takes minutes more.
"""

import argparse
import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from llvmlite import binding
from sklearn.ensemble import ExtraTreesRegressor as Theirs

from foretree import ExtraTreesRegressor as Ours

THREADS, TREES = 2, 50


def pixels(n, side, rng):
    """Windows on a picture of random tiles; the target is a smooth function of their place."""
    picture = np.pad(np.kron(rng.integers(0, 256, (10, 10)), np.ones((10, 10))), side // 2 + 1)
    places = rng.integers(0, 101, (n, 2))
    windows = np.lib.stride_tricks.sliding_window_view(picture.astype(np.uint8), (side, side))
    signal = np.sin(places[:, 0] / 20) + np.cos(places[:, 1] / 15)
    return windows[places[:, 0], places[:, 1]].reshape(n, -1), signal + 0.1 * rng.normal(size=n)


def floats(n, width, rng, dtype=np.float32):
    """Friedman's first problem, on four informative columns."""
    x = rng.random((n, width), dtype)
    signal = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3]
    return x, signal + rng.normal(size=n)


def doubles(n, width, rng):
    return floats(n, width, rng, np.float64)


def binary(n, width, rng):
    x = rng.integers(0, 2, (n, width), np.uint8).astype(np.float32)
    return x, x[:, :8] @ np.arange(8.0) + 4 * x[:, 8] * x[:, 9] + rng.normal(size=n)


SMALL, LARGE = "30,000 x 16 float32", "300,000 x 16 float32"
# name: data, training rows, width or image side, test rows, the others' trees, max_features
CASES = {
    "2,500 x 900 pixels": (pixels, 2_500, 30, 20_000, 2, 1.0),
    "20,000 x 70 float32": (floats, 20_000, 70, 100_000, 4, 1.0),
    "30,000 x 17 float32": (floats, 30_000, 17, 100_000, 6, 1.0),
    "30,000 x 5 float32": (floats, 30_000, 5, 100_000, 10, 1.0),
    SMALL: (floats, 30_000, 16, 100_000, 6, 1.0),
    LARGE: (floats, 300_000, 16, 100_000, 2, 1.0),
}
MORE_CASES = {
    "20,000 x 64 float64": (doubles, 20_000, 64, 100_000, 4, 1.0),
    "200 x 8 float64": (doubles, 200, 8, 20_000, 50, 1.0),
    "2,000 x 84 x 84 pixels": (pixels, 2_000, 84, 4_000, 2, 1.0),
    "20,000 x 64 binary": (binary, 20_000, 64, 100_000, 4, 1.0),
    "20,000 x 64, max_features 0.3": (floats, 20_000, 64, 100_000, 10, 0.3),
    "2,500 x 900 pixels, max_features 0.03": (pixels, 2_500, 30, 20_000, 50, 0.03),
}
#: Numba's settings for each instruction set. The processor's name alone then gives its features.
INSTRUCTIONS = {"native": {}, "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}}


class Ydf:
    """Fully grown trees on all rows. ydf has no random cuts, so it searches for the best."""

    def __init__(self, trees, max_features, n_jobs, random_state):
        import ydf

        ydf.verbose(0)
        self.threads = n_jobs
        self.learner = ydf.RandomForestLearner(
            "y",
            task=ydf.Task.REGRESSION,
            num_trees=trees,
            num_candidate_attributes_ratio=max_features,
            max_depth=-1,
            min_examples=1,
            bootstrap_size_ratio=0.999,  # on all rows, all its trees would be the same
            compute_oob_performances=False,
            num_threads=n_jobs,
            random_seed=random_state,
        )

    def fit(self, x, y):
        self.model = self.learner.train({"x": x, "y": y})

    def predict(self, x):
        return self.model.predict({"x": x}, num_threads=self.threads)


def light_gbm(trees, max_features, n_jobs, random_state):
    """Its forest with random cuts, fully grown up to its most leaves. It demands some bagging."""
    from lightgbm import LGBMRegressor

    return LGBMRegressor(
        boosting_type="rf",
        extra_trees=True,
        n_estimators=trees,
        feature_fraction_bynode=max_features,
        num_leaves=4096,
        min_child_samples=1,
        histogram_pool_size=1000,  # MB; on pixels it would keep gigabytes
        subsample=0.999,
        subsample_freq=1,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=-1,
    )


KINDS = {"foretree": Ours, "scikit-learn": Theirs, "ydf": Ydf, "LightGBM": light_gbm}


def setup(name):
    """A case's data, the others' number of trees, and the settings."""
    make, n, width, n_test, trees, share = {**CASES, **MORE_CASES}[name]
    x, y = make(n + n_test, width, np.random.default_rng(0))
    settings = {"max_features": share, "n_jobs": THREADS, "random_state": 0}
    return x[:n], y[:n], x[n:], y[n:], trees, settings


def fastest(call, budget):
    """The least time of as many calls as fit in `budget` seconds, and of at least four.

    On a virtual machine, memory that has never been used can cost as much as the trees in it.
    """
    times = []
    while sum(times) < budget or len(times) < 4:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(library, name):
    """Seconds per tree to fit and to predict a batch, those for 20 single rows, and the error."""
    x, y, x_test, y_test, few, settings = setup(name)
    kind = KINDS[library]
    model, trees, result = kind(few, **settings), few, {}
    result["fit"] = fastest(lambda: model.fit(x, y), 0.5) / trees
    result["error"] = np.sqrt(np.mean((model.predict(x_test) - y_test) ** 2))
    if kind is Ours:  # that compiled it, too
        model, trees = kind(TREES, **settings), TREES
        result["fit"] = fastest(lambda: model.fit(x, y), 1.5) / trees
        model.predict(x_test)
    elif kind is Theirs:  # the same trees again, so that the cost of a call weighs as it does on us
        model.estimators_ = [model.estimators_[i % few] for i in range(TREES)]
        model.n_estimators = trees = TREES
    result["batch"] = fastest(lambda: model.predict(x_test), 0.5) / trees
    if kind in (Ours, Theirs):
        model.set_params(n_jobs=1)  # scikit-learn's threads would only slow one row down
        rows = itertools.cycle(x_test[:, None])
        model.predict(next(rows))  # one row has a kernel of its own to compile
        result["row"] = fastest(lambda: [model.predict(next(rows)) for _ in range(20)], 0.1)
    return result


def instruction_set():
    """The widest that Numba compiles for in this process."""
    if os.environ.get("NUMBA_CPU_NAME"):
        name = os.environ["NUMBA_CPU_NAME"]
        return "AVX2 (forced)" if name == "haswell" else f"{name} (forced)"
    features = binding.get_host_cpu_features()
    names = {"avx512bw": "AVX-512", "avx2": "AVX2", "neon": "NEON"}
    return next((name for key, name in names.items() if features.get(key)), "SSE or other")


def fit_memory(library, name):
    """Megabytes that one fit adds to a fresh process's peak (Linux)."""
    x, y, _, _, _, settings = setup(name)
    KINDS[library](2).fit(x[:50], y[:50])
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = peak_kilobytes()
    KINDS[library](TREES, **settings).fit(x, y)
    return (peak_kilobytes() - before) / 1024


def peak_kilobytes():
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM"))


def fresh_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def table(*rows):
    for i, row in enumerate(rows):
        print("|", " | ".join(row), "|" + ("\n" + "|---" * len(row) + "|") * (i == 0))
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instructions", nargs="+", choices=INSTRUCTIONS, default=["native"])
    parser.add_argument("--only", default="")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--no-peers", action="store_true", help="leave out ydf and LightGBM")
    options = parser.parse_args()
    names = [
        name for name in [*CASES, *(MORE_CASES if options.all else ())] if options.only in name
    ]
    theirs = {name: measure("scikit-learn", name) for name in names}

    def cells(name, result):
        ratios = [f"{theirs[name][work] / result[work]:.2f}" for work in ("fit", "batch")]
        error = f"{result['error'] / theirs[name]['error']:.3f}"
        return [name, f"{result['fit'] * 1e3:,.2f} ms", *ratios, error]

    head = ["Data", "Fit, per tree", "Fit ratio", "Batch ratio", "Error ratio"]
    print(f"Processor: {binding.get_host_cpu_name()}. Ratios are to scikit-learn.\n")
    environment = dict(os.environ)
    for instructions in options.instructions:
        os.environ.update(INSTRUCTIONS[instructions])
        with fresh_process() as pool:  # Numba reads its settings once
            label = pool.submit(instruction_set).result()
            ours = dict(zip(names, pool.map(partial(measure, "foretree"), names), strict=True))
        os.environ.clear()
        os.environ.update(environment)
        rows = [
            [label, *cells(n, r), f"{theirs[n]['row'] / r['row']:.0f}"] for n, r in ours.items()
        ]
        if {SMALL, LARGE} <= set(names):
            growth = [f"{each[LARGE]['fit'] / each[SMALL]['fit']:.1f}" for each in (ours, theirs)]
            text = "{} times as long (scikit-learn: {})".format(*growth)
            rows.append([label, "From 30,000 to 300,000 rows", text, *[""] * 4])
        table(["Instructions", *head, "One-row ratio"], *rows)
    if not options.no_peers:
        pairs = [
            (peer, n) for peer in ("ydf", "LightGBM") for n in names if n not in (SMALL, LARGE)
        ]
        table(["Library", *head], *([peer, *cells(n, measure(peer, n))] for peer, n in pairs))
    if options.all:
        rows = []
        for name in names:
            rows.append([name])
            for library in ("foretree", "scikit-learn"):
                with fresh_process() as pool:
                    rows[-1].append(f"{pool.submit(fit_memory, library, name).result():.0f}")
        table(["Data", "MB, foretree", "MB, scikit-learn"], *rows)


if __name__ == "__main__":
    main()
