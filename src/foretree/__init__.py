"""Learn a control policy from a log or from very few trials.

Public names are imported on first use, so importing foretree loads no compiler or plotting library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import foretree.envs  # noqa: F401 (registers the environments)

if TYPE_CHECKING:
    from foretree.data.transitions import Transitions as Transitions
    from foretree.envs.experience import collect as collect
    from foretree.evaluation.check import check as check
    from foretree.evaluation.estimate import Estimate as Estimate
    from foretree.evaluation.evaluate import evaluate as evaluate
    from foretree.export import export_onnx as export_onnx
    from foretree.identification.identify import identify as identify
    from foretree.identification.loading import load as load
    from foretree.identification.system import SystemModel as SystemModel
    from foretree.learners.defaults import fit as fit
    from foretree.learners.defaults import train as train
    from foretree.learners.published.ernst import fitted_q_iteration as fitted_q_iteration
    from foretree.learners.published.maire import anticipative_rl as anticipative_rl
    from foretree.logs.read import read_log as read_log
    from foretree.logs.write import write_log as write_log
    from foretree.policy.policy import Policy as Policy
    from foretree.regressors.trees.regressor import ExtraTreesRegressor as ExtraTreesRegressor
    from foretree.report import write_report as write_report
    from foretree.runs.checkpoint import read_checkpoint as read_checkpoint
    from foretree.support.errors import ForetreeError as ForetreeError
    from foretree.support.workers import cluster as cluster

_HOMES = {
    "Estimate": "evaluation.estimate",
    "ExtraTreesRegressor": "regressors.trees.regressor",
    "ForetreeError": "support.errors",
    "Policy": "policy.policy",
    "SystemModel": "identification.system",
    "Transitions": "data.transitions",
    "anticipative_rl": "learners.published.maire",
    "check": "evaluation.check",
    "collect": "envs.experience",
    "cluster": "support.workers",
    "evaluate": "evaluation.evaluate",
    "export_onnx": "export",
    "fit": "learners.defaults",
    "fitted_q_iteration": "learners.published.ernst",
    "identify": "identification.identify",
    "load": "identification.loading",
    "read_checkpoint": "runs.checkpoint",
    "read_log": "logs.read",
    "train": "learners.defaults",
    "write_log": "logs.write",
    "write_report": "report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'foretree' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"foretree.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
