"""Time and peak memory of each public function and command, cold and warm, at three sizes.

python benchmarks/timing.py [--only fit ...] [--rows 1000 10000 100000] [--decisions]

Each case runs in a process of its own. "Cold" has an empty cache of compiled code. A function's
time leaves out imports and set-up; a command's is that of the whole process.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from random_plants import Loop

import foretree as ft

PLANT = 3001
FUNCTIONS = {
    "read_log": "ft.read_log('log.csv')",
    "write_log": "ft.write_log(data, 'copy.csv')",
    "check": "ft.check(data)",
    "collect": "ft.collect('Acrobot-v1', steps=len(data))",
    "ExtraTreesRegressor.fit": "ft.ExtraTreesRegressor(50).fit(data.features()[0], data.rewards)",
    "fitted_q_iteration, 10 iterations": "ft.fitted_q_iteration(data, discount=0.9, iterations=10)",
    "fit": "ft.fit(data, discount=0.95)",
    "fit, continuous": "ft.fit(dosed, discount=0.95)",
    "identify, a plant": "ft.identify(plant)",
    "fit, a plant": "ft.fit(plant, discount=0.98)",
    "evaluate": "ft.evaluate(policy, other)",
    "write_report": "ft.write_report(policy, data, 'r.html')",
    "Policy.act, all rows": "policy.act(columns)",
    "Policy.explain": "policy.explain({name: column[0] for name, column in columns.items()})",
    "Policy.save": "policy.save('copy.foretree')",
    "load": "ft.load('p.foretree')",
    "export_onnx": "ft.export_onnx(policy, 'p.onnx')",
    "train, a 20th as many steps": "ft.train('FrozenLake-v1', steps=len(data) // 20)",
    "read_checkpoint, as many": "ft.read_checkpoint('run')",
    "anticipative_rl, a 5th": "ft.anticipative_rl('Pendulum-v1', episodes=len(data) // 1000)",
}
COMMANDS = {
    "check": "log.csv",
    "identify": "log.csv --output m.foretree --report m.html",
    "collect": "Acrobot-v1 --steps {rows} --output copy.csv --force",
    "fit --no-evaluate": "log.csv --discount 0.95 --output q.foretree",
    "fit --report": "r.html log.csv --discount 0.95 --output q.foretree",
    "train": "FrozenLake-v1 --steps {steps} --output t.foretree",
    "evaluate": "p.foretree other.csv",
    "act": "p.foretree log.csv --output actions.csv",
    "export": "p.foretree --output p.onnx",
}


def greenhouse(rows, seed, continuous=False):
    """Days of 20 steps: seven noisy measurements, a crop, and four settings of a vent."""
    rng, days = np.random.default_rng(seed), rows // 20
    x, crop, steps = rng.normal(size=(days, 7)), rng.choice(["bean", "kale", "mint"], days), []
    for _ in range(20):
        usual = np.digitize(x[:, 0], [-0.7, 0, 0.7])
        vent = np.where(rng.random(days) < 0.5, usual, rng.integers(4, size=days))
        vent = vent + continuous * rng.uniform(-0.5, 0.5, days)
        following = 0.85 * x + 0.3 * np.tanh(np.roll(x, 1, 1)) + 0.25 * rng.normal(size=x.shape)
        following[:, 0] -= 0.3 * (vent - 1.5)
        reward = -np.abs(x[:, 0] - 0.5 * (crop == "mint")) - 0.05 * vent
        steps.append((x, crop, vent, reward, following))
        x = following
    x, crop, vent, reward, following = (
        np.stack(c, 1).reshape(-1, *c[0].shape[1:]) for c in zip(*steps, strict=True)
    )
    now, later = ({"crop": crop, **dict(zip("abcdefg", y.T, strict=True))} for y in (x, following))
    last = np.arange(len(x)) % 20 == 19
    return ft.Transitions(now, vent, reward, later, np.zeros(len(x)), truncated=last)


def time_function(name, rows):
    """Runs in the child process, and prints the seconds."""
    code, data = FUNCTIONS[name], greenhouse(rows, 0)
    names = {"ft": ft, "data": data, "columns": data.schema.unstack(data.observations)}
    names |= {"other": greenhouse(rows, 1)} if "other" in code else {}
    names |= {"dosed": greenhouse(rows, 0, True)} if "dosed" in code else {}
    names |= {"plant": Loop.drawn(PLANT).log(0, rows)} if "plant" in code else {}
    names |= {"policy": ft.load("p.foretree")} if "policy" in code else {}
    getattr(ft, code.split("(")[0].removeprefix("ft."), None)
    start = time.perf_counter()
    eval(code, names)
    print(time.perf_counter() - start)


def run(words, folder, cold=False):
    """A process's output, seconds and peak MB."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        env = os.environ | (
            dict.fromkeys(("NUMBA_CACHE_DIR", "FORETREE_CACHE_DIR"), cache) if cold else {}
        )
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=env, stdout=output, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise RuntimeError(f"{words} failed.")
        output.seek(0)
        return output.read(), seconds, usage.ru_maxrss / 1024


def measure(kind, name, rows, folder, cold=False):
    if kind == "command":
        words = f"-m foretree {name} {COMMANDS[name].format(rows=rows, steps=rows // 20)}"
        return run(words.split(), folder, cold)[1:]
    text, _, peak = run([__file__, "--child", name, "--rows", str(rows)], folder, cold)
    return float(text), peak


def prepare(folder, rows):
    folder.mkdir()
    ft.write_log(data := greenhouse(rows, 0), folder / "log.csv")
    ft.write_log(greenhouse(rows, 1), folder / "other.csv")
    ft.fit(data, discount=0.95).save(folder / "p.foretree")
    ft.train("FrozenLake-v1", steps=rows // 20, checkpoint=folder / "run")


def table(sizes, only):
    cases = [("function", name) for name in FUNCTIONS] + [("command", name) for name in COMMANDS]
    with tempfile.TemporaryDirectory() as root:
        folders = {rows: Path(root, str(rows)) for rows in sizes}
        for rows, folder in folders.items():  # apart, as a child inherits its parent's peak memory
            run([__file__, "--prepare", str(folder), "--rows", str(rows)], root)
        print(f"| Work | Cold | {' | '.join(f'{rows:,} rows' for rows in sizes)} | Growth |")
        for kind, name in cases:
            if only and name.split()[0].strip(",") not in only:
                continue
            cold = measure(kind, name, sizes[0], folders[sizes[0]], cold=True)[0]
            warm = [measure(kind, name, rows, folder) for rows, folder in folders.items()]
            cells = " | ".join(f"{seconds:.2f} s, {peak:,.0f} MB" for seconds, peak in warm)
            growth = "{:.1f}, {:.1f}".format(*np.divide(warm[-1], warm[-2]))
            title = f"foretree {name}" if kind == "command" else name
            print(f"| `{title}` | {cold:.2f} s | {cells} | {growth} |", flush=True)


def decisions():
    """One `act` at a time, on 3,000 different states."""
    plant, pole = greenhouse(5000, 0), ft.collect("CartPole-v1", steps=5000, seed=3)
    swing = ft.collect("Pendulum-v1", steps=3000, seed=3)
    published = partial(ft.fitted_q_iteration, discount=0.9, iterations=5)
    fit = partial(ft.fit, discount=0.98)
    cases = [
        ("Published, 50 trees an action; an array", published, pole),
        ("The same; 8 columns by name", published, plant),
        ("`fit`, 50 trees, no look-ahead; an array", partial(fit, model=False, trees=50), pole),
        ("The same, held to practice; by name", partial(fit, model=False, trees=50), plant),
        ("Trees, 8 steps ahead", partial(fit, horizon=8), pole),
        ("Networks, with look-ahead", partial(fit, candidates=8), swing),
        ("A planner's controller", fit, Loop.drawn(PLANT).log(0)),
    ]
    for name, learn, data in cases:
        policy, states, seconds = learn(data), data.observations[:3000], []
        if data is plant:
            named = data.schema.unstack(states)
            rows = zip(*(column.tolist() for column in named.values()), strict=True)
            states = [dict(zip(named, row, strict=True)) for row in rows]
        act = policy.controller().act if policy.has_memory else policy.act
        act(states[0])
        for state in states:
            start = time.perf_counter()
            act(state)
            seconds.append(time.perf_counter() - start)
        print(
            "| {} | {:.0f} µs | {:.0f} µs |".format(name, *1e6 * np.quantile(seconds, [0.5, 0.99]))
        )
    helps = [run(["-m", "foretree", "--help"], None)[1] for _ in range(5)]
    print(f"foretree --help: {np.median(helps):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--decisions", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    compileall.compile_dir(Path(ft.__file__).parent, quiet=1)  # as installing does
    if options.child:
        time_function(options.child, options.rows[0])
    elif options.prepare:
        prepare(options.prepare, options.rows[0])
    elif options.decisions:
        decisions()
    else:
        table(options.rows, options.only)


if __name__ == "__main__":
    main()
