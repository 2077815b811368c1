"""Time and memory of `read_log` beside Polars' bare read of the same file.

    python benchmarks/logs.py --rows 10000000

Each log has 20 columns. Every measurement runs in a process of its own, after the imports. Peak
memory is the growth of that process, as a multiple of the arrays in the `Transitions`. Next states
from the following row are stacked when they are first asked for; "Stacked" is the ratio after that.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

EPISODE_STEPS = 200


def make_log(rows: int, twins: bool) -> pl.DataFrame:
    """Readings with four decimals; the next ones in `next_` columns, or in the following row."""
    rng, index = np.random.default_rng(0), np.arange(rows)
    last = index % EPISODE_STEPS == EPISODE_STEPS - 1
    ends = index // EPISODE_STEPS % 2 == 0
    columns = {
        "episode": index // EPISODE_STEPS,
        "step": index % EPISODE_STEPS,
        "action": pl.Series(["left", "right", "wait"]).gather(rng.integers(3, size=rows)),
        "reward": rng.normal(size=rows).round(4),
        "terminated": last & ends,
        "truncated": last & ~ends,
    }
    for j in range(7 if twins else 14):
        readings = rng.normal(size=rows + 1).round(4)
        columns[f"x{j}"] = readings[:-1]
        if twins:
            columns[f"next_x{j}"] = readings[1:]
    return pl.DataFrame(columns)


def write_logs(folder: Path, rows: int, twins: bool) -> None:
    frame = make_log(rows, twins)
    frame.write_parquet(folder / "log.parquet")
    frame.write_csv(folder / "log.csv")


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(reader: str, path: Path) -> dict[str, float]:
    from foretree.logs.read import read_log

    warnings.simplefilter("ignore")
    bare = pl.read_parquet if path.suffix == ".parquet" else pl.read_csv
    before, start = peak_bytes(), time.perf_counter()
    result = read_log(path) if reader == "foretree" else bare(path)
    seconds = time.perf_counter() - start
    peak = peak_bytes() - before
    getattr(result, "next_observations", None)
    whole = time.perf_counter() - start
    arrays = sum(each.nbytes for each in vars(result).values() if isinstance(each, np.ndarray))
    return {"seconds": seconds, "whole": whole, "peak": peak, "arrays": arrays}


def in_process(*arguments: object) -> str:
    """A child inherits its parent's peak memory, so the parent itself must never hold a log."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=1, help="keep the quickest of this many")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_logs(Path(options.write[0]), options.rows, options.write[1] == "True")
        return
    if options.measure:
        print(json.dumps(measure(options.measure[0], Path(options.measure[1]))))
        return
    print(f"{options.rows:,} rows x 20 columns\n")
    print(
        "| Format | Next state | Polars, s | foretree, s | Ratio | Stacked | Peak, MB | / arrays |"
    )
    print("|---" * 8 + "|")
    for twins in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            in_process("--rows", options.rows, "--write", folder, twins)
            for name, file in (("Parquet", "log.parquet"), ("CSV", "log.csv")):
                bare, ours = (
                    min(
                        (
                            json.loads(in_process("--measure", reader, Path(folder, file)))
                            for _ in range(options.repeats)
                        ),
                        key=lambda run: run["seconds"],
                    )
                    for reader in ("polars", "foretree")
                )
                print(
                    f"| {name} | {'next_ columns' if twins else 'following row'} "
                    f"| {bare['seconds']:.2f} | {ours['seconds']:.2f} "
                    f"| {ours['seconds'] / bare['seconds']:.1f} "
                    f"| {ours['whole'] / bare['seconds']:.1f} | {ours['peak'] / 1e6:,.0f} "
                    f"| {ours['peak'] / ours['arrays']:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
