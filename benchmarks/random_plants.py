"""Loops drawn at random: order, dead time, nonlinearity, noise, controller and excitation."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import polars as pl

import foretree as ft

DISCOUNT = 0.98


@dataclass(frozen=True)
class Loop:
    """`pv` follows `mv` (0 to 100), and should stay at `sp`. `feed` is a measured disturbance."""

    lags: tuple
    delay: int
    gain: float
    bend: str
    noise: float
    drift: float
    feed: float
    dither: float
    period: int  # mean steps between changes of setpoint; 0 for none
    caution: float  # the operators' closed loop, in time constants of the plant

    @classmethod
    def drawn(cls, seed, linear=False):
        """Every fifth has neither dither nor changes of setpoint, unless `linear`."""
        rng = np.random.default_rng([seed, 77])

        def between(low, high):
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        lag, order = between(6, 120), 1 if linear else rng.integers(1, 4)
        delay = int(rng.integers(0, 31) if linear else between(1, 32) - 1)
        excitation = rng.choice(["both", "both", "dither", "setpoints"][: 2 if linear else 4])
        excitation = "none" if seed % 5 == 4 and not linear else excitation
        return cls(
            lags=(lag, *(lag * rng.uniform(0.1, 0.5, order - 1))),
            delay=delay,
            gain=between(0.5, 3) * rng.choice([-1, 1]),
            bend="none" if linear else rng.choice(["none", "valve", "sensor"]),
            noise=between(0.03, 0.5),
            drift=between(0.5, 3),
            feed=0.0 if linear else rng.choice([0.0, 4.0]),
            dither=between(0.5, 4) * (excitation in ("both", "dither")),
            period=int(rng.integers(150, 400)) * (excitation in ("both", "setpoints")),
            caution=between(1, 4),
        )

    @property
    def is_excited(self):
        return bool(self.dither or self.period)

    def run(self, control, steps, loops, seed, alike=1):
        """(steps, loops x alike, [pv, sp, feed, mv]). The `alike` sets have the same luck."""
        rng, count = np.random.default_rng(seed), loops * alike

        def normal():
            return np.tile(rng.normal(size=loops), alike)

        states, pipe = np.zeros((len(self.lags), count)), [np.zeros(count)] * self.delay
        drift, feed, target, rows = self.drift * normal(), normal(), np.zeros(count), []
        for _ in range(steps):
            if self.period:
                changes, new = np.tile(
                    [rng.random(loops) * self.period < 1, rng.uniform(-12, 12, loops)], alike
                )
                target = np.where(changes, new * abs(self.gain), target)
            level = states[-1] + (self.bend == "sensor") * 6 * np.tanh(states[-1] / 5)
            seen = np.column_stack(
                [100 + self.gain * level + self.noise * normal(), 100 + target, feed]
            )
            moves = np.clip(control(seen), 0, 100)
            rows.append(np.column_stack([seen, moves]))
            pipe.append(40 * np.expm1((moves - 50) / 40) if self.bend == "valve" else moves - 50)
            inflow = pipe.pop(0) + drift + self.feed * feed
            for state, lag in zip(states, self.lags, strict=True):
                state -= np.expm1(-1 / lag) * (inflow - state)
                inflow = state
            drift = 0.998 * drift + 0.063 * self.drift * normal()
            feed = 0.99 * feed + 0.14 * normal()
        return np.array(rows)

    def pi(self, gain, reset, dither=0.0):
        rng, integral = np.random.default_rng(1), 50.0

        def control(seen):
            nonlocal integral
            output = integral + gain * (error := seen[:, 1] - seen[:, 0])
            integral = integral + gain / reset * error * ((output > 0) & (output < 100))
            return output + dither * rng.normal(size=len(seen))

        return control

    @property
    def tuning(self):
        """Skogestad's rules for a PI controller, made slower by `caution`."""
        lag, delay = self.lags[0], self.delay + 1 + sum(self.lags[1:])
        closed = self.caution * max(lag, 2 * delay) + delay
        return lag / (self.gain * (1 + 0.6 * (self.bend == "sensor")) * closed), lag

    def practice(self):
        return self.pi(*self.tuning, self.dither)

    def frame(self, seed, steps=10_000, control=None):
        rows = self.run(control or self.practice(), steps, 1, seed)[:, 0]
        return pl.DataFrame(rows, ["pv", "sp", "feed", "mv"])

    def log(self, seed, steps=10_000):
        return ft.read_log(
            self.frame(seed, steps),
            action="mv",
            reward="-abs(next_pv - sp)",
            episode="per-file",
            episode_end="cutoff",
            action_space=gym.spaces.Box(0, 100, (1,), float),
        )

    def earned(self, control, alike=1, loops=40, steps=1_200):
        """The long-run reward of a step, and the travel, for each of `alike` controllers."""
        rows = self.run(control, steps, loops, 999, alike)[steps // 4 :]
        both = -abs(rows[1:, :, 0] - rows[:-1, :, 1]), abs(np.diff(rows[:, :, 3], axis=0))
        return np.array([x.reshape(len(x), alike, loops).mean(axis=(0, 2)) for x in both])

    def best_pi(self, loops=40):
        """`earned` by the best PI controller, tuned on these very equations."""
        gains, resets = np.meshgrid(2 ** np.arange(-1, 5.1, 0.5), 2.0 ** np.arange(-3, 2))
        gain, reset = self.tuning
        control = self.pi(gain * gains.ravel().repeat(loops), reset * resets.ravel().repeat(loops))
        results = self.earned(control, gains.size, loops)
        return results[:, results[0].argmax()]
