"""`identify`: free runs beside SysIdentPy and jax-sysid; gains and dead times; time and memory."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from random_plants import Loop

import foretree as ft

WARMUP = 50


def read(runs, action):
    frame = pl.concat(each.with_columns(run=k) for k, each in enumerate(runs))
    options = {"episode": "run", "episode_end": "cutoff", "action_space": "continuous"}
    return ft.read_log(frame, action=action, reward=0, **options)


def peers(python, training, tests, columns):
    """By peer, the error on each test and the CPU seconds. The first column is the output."""
    with tempfile.TemporaryDirectory() as folder:
        runs = (x.select(columns).to_numpy() for x in (*training, *(each[:-1] for each in tests)))
        np.savez(path := Path(folder, "runs.npz"), *runs)
        script = Path(__file__).with_name("identification_peers.py")
        arguments = python, script, path, str(WARMUP), str(len(tests))
        done = subprocess.run(arguments, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, training, tests, columns, python=None):
    """Errors of a free run over each test. `columns` are the output, the action and the
    disturbances, which only the peers are told. Returns the share of each test within our band,
    and each model's errors and CPU seconds."""
    (output, action, *_), errors, held = columns, [], []
    data, later = read(training, action), [read([each], action) for each in tests]
    start, model = time.process_time(), ft.identify(data)
    assert output in model.moved
    predictions = [model.simulate(each, WARMUP)[output][WARMUP:] for each in later]
    seconds = time.process_time() - start
    for test, log, predicted in zip(tests, later, predictions, strict=True):
        truth = test[output].to_numpy()[WARMUP:-1]
        low, high = (each[WARMUP:] for each in model.band(log, WARMUP)[output])
        errors.append(np.sqrt(np.square(predicted - truth).mean()))
        held.append(((low <= truth) & (truth <= high)).mean())
    results = {"foretree": (errors, seconds)}
    results |= peers(python, training, tests, columns) if python else {}
    figures = (
        f"{who} {' and '.join(f'{x:.3g}' for x in errors)} in {cpu:.1f} s"
        for who, (errors, cpu) in results.items()
    )
    print(name, f"band held {np.round(held, 2)}", *figures, sep="; ", flush=True)
    return held, results


def summarize(comparisons):
    held, results = zip(*comparisons, strict=True)
    print("The share of rows within our bands:", np.mean(held, axis=0).round(2))
    errors = np.array([[errors for errors, _ in each.values()] for each in results])
    wins = (errors.argmin(axis=1) == 0).sum(axis=0)
    for place, who in enumerate(results[0]):
        mean, cpu = np.exp(np.log(errors[:, place]).mean(axis=0)), [x[who][1] for x in results]
        print(f"{who}: geometric mean {mean.round(3)}, median {np.median(cpu):.1f} s")
    print(f"Ours was the least error in {wins} of {len(results)}.")


def disk(given):
    frame = pl.DataFrame(
        dict(np.load(Path(os.environ["FORETREE_DATA"], "unbalanced_disk/disk.npz")))
    )
    edge = len(frame) * 4 // 5
    compare("Disk", [frame[:edge]], [frame[edge:]], ["th", "u"], given.peers)


def heater(given):
    files = sorted(Path(os.environ["FORETREE_DATA"], "tclab").glob("*.csv"))
    runs = [pl.read_csv(each, columns=["T1", "Q1"]).cast(float) for each in files]
    summarize(
        compare(files[k].stem, runs[:k] + runs[k + 1 :], [runs[k]], ["T1", "Q1"], given.peers)
        for k in range(0, len(runs), given.every)
    )


def loops(given):
    """Two tests: a later run under the same controller, and steps in the valve made by hand."""
    done = []
    for seed in range(given.first, given.first + 20, given.every):
        if (loop := Loop.drawn(seed)).is_excited:
            training = loop.frame(seed)
            by_hand = iter(np.random.default_rng(seed).choice(training["mv"], (20, 1)).repeat(150))
            stepped = loop.frame(seed + 2, 3_000, lambda _, x=by_hand: np.array([next(x)]))
            tests = [loop.frame(seed + 1, 3_000), stepped]
            done += [compare(f"Loop {seed}", [training], tests, ["pv", "mv", "feed"], given.peers)]
    summarize(done)


def responses(given):
    right = []
    for seed in range(given.first, given.first + 20):
        loop = Loop.drawn(seed, linear=True)
        found = ft.identify(loop.log(seed), seed=seed).responses["mv"]["pv"]
        gain, delay = found.gain, found.dead_time.value
        held = gain is not None and gain.low <= loop.gain <= gain.high
        ratio = gain.value / loop.gain if gain else np.nan
        right.append([abs(delay - loop.delay) <= 1, abs(ratio - 1) <= 0.1, held])
        print(f"{seed}: dead time {delay:.1f} for {loop.delay}; gain {ratio:.2f} of the true one")
    print("Of 20, dead times, gains and intervals of gains:", np.sum(right, axis=0))


def sizes(given):
    for steps in (10_000, 1_000_000):
        data, start = Loop.drawn(given.first).log(0, steps), time.process_time()
        ft.identify(data)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{steps:,} rows: {time.process_time() - start:.1f} CPU s, {peak:.0f} MB at the peak")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (disk, heater, loops, responses, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peers", help="a Python that has sysidentpy and jax-sysid")
    parser.add_argument("--every", type=int, default=1, help="take every so many runs or loops")
    parser.add_argument("--first", type=int, default=2200, help="the first random plant's seed")
    warnings.simplefilter("ignore")
    ft.identify(Loop.drawn(0).log(0, 1_000))  # imports are not timed, for the peers or for us
    for part in (given := parser.parse_args()).parts:
        parts[part](given)
