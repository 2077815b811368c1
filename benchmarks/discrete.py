"""Discrete policies from the same logs: `fit`, `fit` less an ingredient, and the peers.

python benchmarks/discrete.py --logs icu-sepsis ... --agents fit published ... [--seeds 5]

FORETREE_DATA names the folder of public data. d3rlpy pins an old Gymnasium, so install it in an
environment of its own to run the agent `cql`.
"""

import argparse
import resource
import time
import warnings
from functools import partial

import numpy as np
from discrete_logs import LOGS

import foretree as ft


def iterations(discount):
    """For the published algorithm: the paper's 10 at its discount of 0.5, else 50."""
    return 10 if discount <= 0.5 else 50


def codes(policy):
    return lambda observations: policy.action_space.encode(policy.act(observations))


def fit(data, discount, seed, **choices):
    return codes(ft.fit(data, discount=discount, seed=seed, **choices))


def published(data, discount, seed):
    return codes(
        ft.fitted_q_iteration(data, discount=discount, iterations=iterations(discount), seed=seed)
    )


def mushroom(data, discount, seed):
    from mushroom_rl.algorithms.value import FQI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils import spaces
    from sklearn.ensemble import ExtraTreesRegressor

    states, following = data.features()
    shape, count = states.shape[1:], len(data.action_space)
    info = MDPInfo(spaces.Box(-np.inf, np.inf, shape), spaces.Discrete(count), discount, np.inf)
    trees = {"n_estimators": 50, "n_jobs": -1, "random_state": seed}
    settings = {"input_shape": shape, "n_actions": count, **trees}
    agent = FQI(
        info, EpsGreedy(0.0), ExtraTreesRegressor, iterations(discount), settings, quiet=True
    )
    ends = data.terminated, data.terminated | data.truncated
    agent.fit(
        list(
            zip(states, data.encoded_actions[:, None], data.rewards, following, *ends, strict=True)
        )
    )
    return lambda x: agent.approximator.predict(x.reshape(len(x), -1)).argmax(axis=1)


def replay_buffer(data):
    """The log as d3rlpy takes it."""
    from d3rlpy.dataset import Episode, InfiniteBuffer, ReplayBuffer

    states, following = (x.astype(np.float32) for x in data.features())
    actions = data.encoded_actions[:, None] if data.actions.ndim == 1 else data.actions
    episodes = []
    for rows in np.split(np.arange(len(data)), np.flatnonzero(np.diff(data.episodes)) + 1):
        ended, seen = bool(data.terminated[rows[-1]]), states[rows]
        if not ended:  # d3rlpy takes each next state from the following row
            rows, seen = np.append(rows, rows[-1]), np.vstack([seen, following[rows[-1]]])
        episodes.append(Episode(seen, actions[rows], data.rewards[rows, None].astype("f"), ended))
    return ReplayBuffer(InfiniteBuffer(), episodes=episodes)


def fit_quietly(agent, data):
    """10,000 updates of one of d3rlpy's algorithms."""
    from d3rlpy.logging import NoopAdapterFactory

    agent.fit(replay_buffer(data), 10_000, show_progress=False, logger_adapter=NoopAdapterFactory())


def cql(data, discount, seed):
    """d3rlpy's DiscreteCQL with its defaults and standardised inputs."""
    import d3rlpy

    d3rlpy.seed(seed)
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    agent = d3rlpy.algos.DiscreteCQLConfig(gamma=discount, observation_scaler=scaler).create()
    fit_quietly(agent, data)
    return lambda x: agent.predict(x.reshape(len(x), -1).astype(np.float32))


AGENTS = {
    "fit": fit,
    "no-model": partial(fit, model=False),
    "no-look-ahead": partial(fit, horizon=0),
    "no-smoothing": partial(fit, node_size=2, pooling=0, shrinkage=0),
    "no-caution": partial(fit, caution=0),
    "published": published,
    "mushroom": mushroom,
    "cql": cql,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", nargs="+", choices=LOGS, required=True)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["fit", "published"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.logs:
        logs = [LOGS[name](seed) for seed in range(options.seeds)]
        for agent in options.agents:
            scores, seconds = [], []
            for seed, log in enumerate(logs):
                start = time.perf_counter()
                act = AGENTS[agent](log.data, log.discount, seed)
                seconds.append(time.perf_counter() - start)
                scores.append(float(f"{log.score(act):.4g}"))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            result = f"{np.mean(scores):.4g} {scores}, median {np.median(seconds):.2f} s"
            print(f"{name}, {agent}: {result}, peak so far {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
