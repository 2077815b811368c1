"""What `fit` is really worth on plants drawn at random, and what `evaluate` says of it.

A score is 0 for the logged controller and 1 for the best PI controller. Below -0.1 is harm.
"""

import argparse
import time
import warnings

import numpy as np
from random_plants import DISCOUNT, Loop

import foretree as ft
from foretree.policy.controller import in_loops


def trial(seed):
    loop = Loop.drawn(seed)
    data, start = loop.log(seed), time.process_time()
    policy = ft.fit(data, discount=DISCOUNT, seed=seed, progress=False)
    seconds, estimate = time.process_time() - start, ft.evaluate(policy, data, seed=seed)
    act, space = in_loops(policy), policy.action_space  # many controllers at once
    ours, travel = loop.earned(
        lambda seen: space.in_units(act(policy.schema.features(seen)))[:, 0]
    )[:, 0]
    practice, (reference, allowed) = loop.earned(loop.practice())[0, 0], loop.best_pi()
    said = estimate.per_step or {}
    return {
        "seed": seed,
        "excited": loop.is_excited,
        "method": policy.settings["method"],
        "family": policy.settings.get("family"),
        # Where the logged controller is all but the best, a tenth of its cost sets the scale.
        "score": (ours - practice) / max(reference - practice, -0.1 * practice),
        "travel": travel / allowed,
        "answered": estimate.reliable,
        "shown": bool(said and said["gain_low"] > 0),
        "false": bool(said and said["gain_low"] > 0 >= ours - practice),
        "held": bool(said and said["low"] <= ours <= said["high"]),
        "gain held": bool(said and said["gain_low"] <= ours - practice <= said["gain_high"]),
        "seconds": seconds,
        "truth": np.array([ours, ours - practice]),
        "said": np.array([*said.values()][:6]) if said else estimate.reason[:60],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=60)
    parser.add_argument("--first", type=int, default=3000)
    given, trials = parser.parse_args(), []
    warnings.simplefilter("ignore")
    np.set_printoptions(precision=3, suppress=True)
    for seed in range(given.first, given.first + given.plants):
        trials.append(each := trial(seed))
        print(
            *(f"{k}={x:.2f}" if isinstance(x, float) else f"{k}={x}" for k, x in each.items()),
            flush=True,
        )
    table = {name: np.array([each[name] for each in trials]) for name in list(trials[0])[:-2]}
    excited, answered = table["excited"], table["answered"]
    print(f"Harm: {(table['score'] < -0.1).sum()} of {len(trials)}.")
    print(f"False gains: {table['false'].sum()}.")
    print(*(f"{k}: {table[k].sum()} of {answered.sum()}." for k in ("held", "gain held")))
    print(
        f"Of {excited.sum()} excited:",
        *(f"{k} {table[k][excited].mean():.2f};" for k in ("score", "answered", "shown")),
    )
    print(f"Median travel {np.median(table['travel'][excited]):.2f} times the best PI's.")
    print("CPU seconds to fit, median and most:", np.quantile(table["seconds"], [0.5, 1]))
