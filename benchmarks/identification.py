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


def compare(name, training, test, output, action, given=(), python=None):
    """Errors of one free run over `test`. Peers are told the `given` disturbances; we are not."""
    data, start = read(training, action), time.process_time()
    model, later = ft.identify(data), read([test], action)
    predicted = model.simulate(later, WARMUP)[output][WARMUP:]
    seconds, truth = time.process_time() - start, test[output].to_numpy()[WARMUP:-1]
    assert output in model.moved
    low, high = (each[WARMUP:] for each in model.band(later, WARMUP)[output])
    results = {"foretree": (np.sqrt(np.square(predicted - truth).mean()), seconds)}
    if python:
        with tempfile.TemporaryDirectory() as folder:
            runs = (x.select(output, action, *given).to_numpy() for x in (*training, test[:-1]))
            np.savez(path := Path(folder, "runs.npz"), *runs)
            script = Path(__file__).with_name("identification_peers.py")
            done = subprocess.run(
                [python, script, path, str(WARMUP)], capture_output=True, check=True
            )
            results |= json.loads(done.stdout.splitlines()[-1])
    figures = (f"{who} {error:.3g} in {cpu:.1f} s" for who, (error, cpu) in results.items())
    print(
        name,
        f"band held {((low <= truth) & (truth <= high)).mean():.0%}",
        *figures,
        sep="; ",
        flush=True,
    )


def disk(given):
    frame = pl.DataFrame(
        dict(np.load(Path(os.environ["FORETREE_DATA"], "unbalanced_disk/disk.npz")))
    )
    edge = len(frame) * 4 // 5
    compare("Disk", [frame[:edge]], frame[edge:], "th", "u", python=given.peers)


def heater(given):
    files = sorted(Path(os.environ["FORETREE_DATA"], "tclab").glob("*.csv"))
    runs = [pl.read_csv(each, columns=["T1", "Q1"]).cast(float) for each in files]
    for k in range(0, len(runs), given.every):
        compare(files[k].stem, runs[:k] + runs[k + 1 :], runs[k], "T1", "Q1", python=given.peers)


def loops(given):
    for seed in range(given.first, given.first + 20, given.every):
        loop = Loop.drawn(seed)
        if loop.is_excited:
            training, test = loop.frame(seed), loop.frame(seed + 1, 3_000)
            compare(f"Loop {seed}", [training], test, "pv", "mv", ["feed"], given.peers)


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
    parser.add_argument("--first", type=int, default=2000, help="the first random plant's seed")
    warnings.simplefilter("ignore")
    for part in (given := parser.parse_args()).parts:
        parts[part](given)
