"""Steps that SAC, CrossQ and DQN need to reach each task's threshold.

python benchmarks/trials_peers.py PEER TASK --limit STEPS [--seeds 0 1 2 3 4]

Settings are RL Baselines3 Zoo's where it has tuned the task, else the library's defaults. CrossQ
keeps the Zoo's Pendulum settings on the two MuJoCo tasks, as its default critics are ten times
as slow on a CPU.
"""

import argparse
import time

import sb3_contrib
import sbx
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from trials import TASKS, mean_return, record

DQN_NAMES = (
    "total learning_rate batch_size buffer_size learning_starts gamma target_update_interval "
    "train_freq gradient_steps exploration_fraction exploration_final_eps"
)
DQN = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
}
SAC_MOUNTAIN_CAR = {
    "buffer_size": 50_000,
    "batch_size": 512,
    "ent_coef": 0.1,
    "train_freq": 32,
    "gradient_steps": 32,
    "gamma": 0.9999,
    "tau": 0.01,
    "learning_starts": 0,
    "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}
CROSSQ_MOUNTAIN_CAR = {
    "learning_rate": 7e-4,
    "buffer_size": 50_000,
    "train_freq": 32,
    "gradient_steps": 32,
    "gamma": 0.9999,
    "use_sde": True,
    "policy_delay": 2,
    "policy_kwargs": {"use_expln": True, "log_std_init": -1, "net_arch": [64, 64]},
}


def make(peer, task, seed):
    """The agent, and the run length that its exploration schedule is tuned for, if it has one."""
    if peer == "DQN":
        settings = dict(zip(DQN_NAMES.split(), DQN[task], strict=True))
        total, network = settings.pop("total"), {"net_arch": [256, 256]}
        return sb3.DQN("MlpPolicy", task, seed=seed, policy_kwargs=network, **settings), total
    if (peer, task) == ("SAC", "MountainCarContinuous-v0"):
        return sb3.SAC("MlpPolicy", task, seed=seed, **SAC_MOUNTAIN_CAR), None
    if (peer, task) == ("CrossQ", "MountainCarContinuous-v0"):
        return sb3_contrib.CrossQ("MlpPolicy", task, seed=seed, **CROSSQ_MOUNTAIN_CAR), None
    if peer == "CrossQ":
        network = {"net_arch": [256, 256]}
        return sbx.CrossQ("MlpPolicy", task, seed=seed, policy_delay=2, policy_kwargs=network), None
    settings = {"learning_rate": 1e-3} if (peer, task) == ("SAC", "Pendulum-v1") else {}
    return sbx.SAC("MlpPolicy", task, seed=seed, **settings), None


class Tester(BaseCallback):
    """Stops the run at the first test that reaches the threshold, or at the limit."""

    def __init__(self, task, limit):
        super().__init__()
        self.task, self.limit, self.reached, self.best, self.seconds = task, limit, None, -1e9, 0.0

    def _on_step(self):
        threshold, every = TASKS[self.task]
        if self.num_timesteps % every == 0:
            start = time.process_time()
            score = mean_return(self.task, lambda x: self.model.predict(x, deterministic=True)[0])
            self.seconds += time.process_time() - start
            self.best = max(self.best, score)
            self.reached = self.num_timesteps if score >= threshold else None
        return self.reached is None and self.num_timesteps < self.limit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["SAC", "CrossQ", "DQN"])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--limit", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    torch.set_num_threads(1)
    for seed in options.seeds:
        start, tester = time.process_time(), Tester(options.task, options.limit)
        agent, total = make(options.peer, options.task, seed)
        agent.learn(total or options.limit, callback=tester)
        record(
            agent=options.peer,
            task=options.task,
            seed=seed,
            steps=tester.reached,
            limit=options.limit,
            best=tester.best,
            cpu_seconds=time.process_time() - start - tester.seconds,
        )


if __name__ == "__main__":
    main()
