"""foretree's Extra-Trees against scikit-learn's: same data, settings and threads, code warm.

python benchmarks/trees.py [--only TEXT] [--no-memory]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor as Theirs

from foretree import ExtraTreesRegressor as Ours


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


# name: data, training rows, width or image side, test rows, settings
CASES = {
    "2,500 x 900 pixels": (pixels, 2_500, 30, 20_000, {}),
    "20,000 x 64 float32": (floats, 20_000, 64, 100_000, {}),
    "20,000 x 64 float64": (doubles, 20_000, 64, 100_000, {}),
    "30,000 x 16 float32": (floats, 30_000, 16, 100_000, {}),
    "30,000 x 4 float32": (floats, 30_000, 4, 100_000, {}),
    "200 x 8 float64": (doubles, 200, 8, 20_000, {}),
    "1,000,000 x 8 float32": (floats, 1_000_000, 8, 200_000, {"n_estimators": 8}),
    "2,000 x 84 x 84 pixels": (pixels, 2_000, 84, 4_000, {"n_estimators": 10}),
    "20,000 x 64 binary": (binary, 20_000, 64, 100_000, {}),
    "20,000 x 64, max_features 0.3": (floats, 20_000, 64, 100_000, {"max_features": 0.3}),
    "2,500 x 900 pixels, max_features sqrt": (pixels, 2_500, 30, 20_000, {"max_features": "sqrt"}),
}


def setup(name):
    make, n, width, n_test, settings = CASES[name]
    x, y = make(n + n_test, width, np.random.default_rng(0))
    return x[:n], y[:n], x[n:], y[n:], {"n_estimators": 50, "random_state": 0, **settings}


def fastest(call, budget=1.0):
    """The least time of as many calls as fit in `budget` seconds, and at least one."""
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(kind, name):
    x, y, x_test, y_test, settings = setup(name)
    kind(2).fit(x[:50], y[:50]).predict(x[:50])
    model = kind(n_jobs=2, **settings)
    result = {"fit": fastest(lambda: model.fit(x, y))}
    result["batch"] = fastest(lambda: model.predict(x_test))
    result["error"] = np.sqrt(np.mean((model.predict(x_test) - y_test) ** 2))
    model.set_params(n_jobs=1)  # scikit-learn's threads would only slow one row down
    rows = iter(np.resize(np.arange(len(x_test)), 10**6))
    result["row"] = fastest(
        lambda: [model.predict(x_test[next(rows)][None]) for _ in range(50)], 0.3
    )
    if kind is Ours:
        result["second core"] = fastest(lambda: model.fit(x, y)) / result["fit"]
    return result


def fit_memory(kind, name):
    """Megabytes that one fit adds to a fresh process's peak (Linux)."""
    x, y, _, _, settings = setup(name)
    kind(2).fit(x[:50], y[:50])
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = peak_kilobytes()
    kind(n_jobs=2, **settings).fit(x, y)
    return (peak_kilobytes() - before) / 1024


def peak_kilobytes():
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--no-memory", action="store_true")
    options = parser.parse_args()
    print(
        "| Data | Fit | Fit ratio | Batch ratio | One-row ratio | Error ratio | Second core | MB |"
    )
    print("|---" * 8 + "|")
    for name in (name for name in CASES if options.only in name):
        ours, theirs = measure(Ours, name), measure(Theirs, name)
        memory = []
        for kind in () if options.no_memory else (Ours, Theirs):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                memory.append(f"{pool.submit(fit_memory, kind, name).result():.0f}")
        cells = [name, f"{ours['fit'] * 1e3:,.1f} ms"]
        cells += [f"{theirs[work] / ours[work]:.1f}" for work in ("fit", "batch", "row")]
        cells += [f"{ours['error'] / theirs['error']:.3f}", f"{ours['second core']:.2f}"]
        print("|", " | ".join([*cells, " vs ".join(memory)]), "|", flush=True)


if __name__ == "__main__":
    main()
