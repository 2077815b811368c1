"""Running an exported policy, and small policies to export."""

import numpy as np
import onnx
import onnxruntime

import foretree as ft
from foretree.export import export_onnx
from foretree.regressors.trees.grow import Grower


class Exported:
    """A policy under ONNX Runtime. It takes columns by name, and answers by role."""

    def __init__(self, policy, folder, threads=1, **options):
        self.path = folder / "policy.onnx"
        self.description = export_onnx(policy, self.path, **options)
        onnx.checker.check_model(self.path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = threads, 4
        self.session = onnxruntime.InferenceSession(self.path, settings)

    def __call__(self, columns, allowed=None):
        columns = columns if isinstance(columns, dict) else {"observation": columns}
        feed = {
            each["name"]: np.asarray(columns[each["column"]], each["type"].replace("string", "O"))
            for each in self.description["inputs"]
        }
        if allowed is not None:
            feed[self.description["allowed"]["name"]] = np.asarray(allowed, bool)
        outputs = self.description["outputs"]
        results = self.session.run([each["name"] for each in outputs], feed)
        return {each["role"]: result for each, result in zip(outputs, results, strict=True)}


def assert_same(policy, exported, columns, allowed=None, tolerance=0.0):
    result = exported(columns, allowed)
    assert result["action"].tolist() == policy.act(columns, allowed=allowed).tolist()
    np.testing.assert_allclose(result["q_values"], policy.q_values(columns), rtol=0, atol=tolerance)
    return result


def one_step(columns, actions, rewards, regressor=None, **options):
    """Fitted Q iteration on decisions that each end their episode."""
    data = ft.Transitions(columns, actions, rewards, columns, [True] * len(rewards), **options)
    return ft.fitted_q_iteration(data, discount=0.9, iterations=1, regressor=regressor)


def grown(rows, targets, trees=4):
    return Grower(rows).grow(targets, n_trees=trees, rng=np.random.default_rng(0))[0]
