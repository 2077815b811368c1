"""Two plants of PC-Gym: `fit` on a noisy log of PI control, between that PI and PC-Gym's own MPC.

The MPC knows the equations and the true state. Costs are squared errors of the true state.
It needs the package pcgym.
"""

import argparse
import time
import warnings
from dataclasses import dataclass

import casadi
import gymnasium as gym
import numpy as np
import polars as pl
from pcgym import make_env
from pcgym.oracle import oracle

import foretree as ft

LOG_STEPS, TEST_STEPS, PERIOD = 5_000, 600, 40


@dataclass
class Process:
    model: str
    seconds: float  # of a step, in the model's unit
    start: list
    noise: list
    bounds: tuple  # of every input
    setpoints: dict  # for each input in turn: the state that it controls, and the setpoints' range
    gains: list
    reset: float  # with the gains, about half as fast as the open loop

    def settings(self, targets):
        size, inputs = len(self.start) + len(self.setpoints), len(self.gains)
        return {
            "model": self.model,
            "N": len(targets),
            "tsim": len(targets) * self.seconds,
            "SP": dict(zip(self.setpoints, targets.T.tolist(), strict=True)),
            "x0": np.append(self.start, targets[0]),
            "a_space": {
                "low": np.full(inputs, self.bounds[0]),
                "high": np.full(inputs, self.bounds[1]),
            },
            "o_space": {"low": np.zeros(size), "high": np.full(size, 500.0)},
            "integration_method": "casadi",
        }

    def targets(self, steps, seed):
        low, high = np.transpose([*self.setpoints.values()])
        draws = np.random.default_rng([seed, 1]).uniform(low, high, (steps // PERIOD, len(low)))
        return draws.repeat(PERIOD, axis=0)

    def run(self, control, steps, seed):
        """The log, and the mean cost of a step. `control` gets the row and the true state."""
        targets, rng = self.targets(steps, seed), np.random.default_rng(seed)
        model = make_env(self.settings(targets)).model
        names, inputs = model.info()["states"], model.info()["inputs"]
        x, u = casadi.SX.sym("x", len(names)), casadi.SX.sym("u", len(inputs))
        equations = {"x": x, "p": u, "ode": casadi.vertcat(*model(x, u))}
        step = casadi.integrator("step", "cvodes", equations, 0, self.seconds)
        state, rows, cost = np.array(self.start), [], 0.0
        for target in targets:
            row = dict(zip(names, state + self.noise * rng.normal(size=len(state)), strict=True))
            row |= {f"{name}_sp": x for name, x in zip(self.setpoints, target, strict=True)}
            action = np.clip(np.ravel(control(row, state)), *self.bounds)
            rows.append(row | dict(zip(inputs, action, strict=True)))
            state = step(x0=state, p=action)["xf"].full().ravel()
            cost += np.square(state[[names.index(x) for x in self.setpoints]] - target).sum()
        return pl.DataFrame(rows), inputs, cost / steps

    def pi(self, seed, dither=0.0):
        rng, integral = (
            np.random.default_rng([seed, 2]),
            np.full(len(self.gains), np.mean(self.bounds)),
        )

        def control(row, _):
            moves = self.gains * np.array([row[f"{x}_sp"] - row[x] for x in self.setpoints])
            integral[:] = (integral + moves / self.reset).clip(*self.bounds)
            return integral + moves + dither * np.ptp(self.bounds) * rng.normal(size=len(moves))

        return control

    def mpc(self, steps, seed):
        targets = self.targets(steps, seed)
        # It reads the setpoint of the step before, so it is given them one step early.
        settings = self.settings(np.roll(targets, -1, axis=0))
        weights = 1e4 * np.eye(len(self.start))  # so that costs lie above the solver's tolerance
        controller = oracle(make_env, settings, {"N": 17, "Q": weights}).setup_mpc()[0]
        controller.t0 = self.seconds / 2  # so that rounding never makes it a step late
        controller.x0, controller.u0 = (
            np.array(self.start),
            np.full(len(self.gains), np.mean(self.bounds)),
        )
        controller.set_initial_guess()
        return lambda _, state: controller.make_step(state)


PROCESSES = (
    Process(
        "cstr", 25 / 60, [0.88, 324.0], [0.001, 0.1], (295, 302),
        {"Ca": (0.85, 0.9)}, [-35], 3,
    ),
    Process(
        "four_tank", 1000 / 60, [0.14, 0.14, 0.2, 0.1], [0.003] * 4, (0.5, 10),
        {"h4": (0.06, 0.25), "h3": (0.1, 0.45)}, [11, 6], 6,
    ),
)  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    warnings.simplefilter("ignore")
    for process in PROCESSES:
        controls = process.pi(999), process.mpc(TEST_STEPS, 999)
        practice, best = (process.run(each, TEST_STEPS, 999)[2] for each in controls)
        for seed in parser.parse_args().seeds:
            log, inputs, _ = process.run(process.pi(seed, dither=0.03), LOG_STEPS, seed)
            data = ft.read_log(
                log,
                action=inputs,
                reward=" ".join(f"- pow(next_{x} - {x}_sp, 2)" for x in process.setpoints),
                action_space=gym.spaces.Box(*process.bounds, (len(inputs),), float),
                episode="per-file",
                episode_end="cutoff",
            )
            start, policy = time.process_time(), ft.fit(data, discount=0.95, seed=seed)
            seconds, act = time.process_time() - start, policy.controller().act
            ours = process.run(lambda row, _, act=act: act(row), TEST_STEPS, 999)[2]
            print(
                f"{process.model}, seed {seed}: {(practice - ours) / (practice - best):.0%};",
                f"costs {practice:.3g}, {ours:.3g}, {best:.3g}; {seconds:.0f} CPU s;",
                policy.settings,
                flush=True,
            )
