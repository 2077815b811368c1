"""How closely exported models agree with `act`.

    python benchmarks/onnx_agreement.py

Each default policy is fitted on 2,000 random steps. The 10,000 states are its log, 2,000 steps of
its own, and 6,000 normal draws with twice the log's spread.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import foretree as ft


def compare(task: str, folder: Path) -> str:
    data = ft.collect(task, steps=2000, seed=0)
    policy, seen = ft.fit(data, discount=0.99, seed=0), data.observations
    own = ft.collect(task, steps=2000, policy=policy, seed=1).observations
    drawn = np.random.default_rng(0).normal(seen.mean(0), 2 * seen.std(0), (6000, seen.shape[1]))
    states = np.vstack([seen, own, drawn]).astype(seen.dtype)
    policy.save(saved := folder / "policy")
    ft.export_onnx(policy, model := folder / "model.onnx")
    (actions,) = onnxruntime.InferenceSession(model).run(["action"], {"observation": states})
    gaps = np.abs(actions - policy.act(states))
    sizes = " | ".join(f"{path.stat().st_size / 1e6:.2g} MB" for path in (saved, model))
    method = policy.settings.get("method")
    return f"| {task}, {method} | {(gaps > 1e-4).sum()} | {gaps.max():.1g} | {sizes} |"


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    print("| Policy | Different actions | Largest difference | Policy file | ONNX file |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("CartPole-v1", "Pendulum-v1"):
            print(compare(name, Path(scratch)), flush=True)
