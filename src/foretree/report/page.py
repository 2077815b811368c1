"""`write_report`: gather the parts, and fill the template."""

from functools import cache
from typing import Any

import jinja2
import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import Label
from foretree.data.transitions import Transitions, require_transitions
from foretree.evaluation.estimate import Estimate
from foretree.identification.system import SystemModel
from foretree.policy.core import Recurrent
from foretree.policy.familiar import FEWEST_ROWS
from foretree.policy.policy import Policy
from foretree.report import comparisons, decisions, drawing, facts, operation, policy_map, system
from foretree.report.influence import influence
from foretree.report.looks import looks
from foretree.report.sampled import TOLERANCE, SampledDecisions
from foretree.support.atomic import PathLike, check_writable, replacing
from foretree.support.errors import InputError


def write_report(
    policy: Any, data: Transitions, path: PathLike, *, estimate: Estimate | None = None
) -> None:
    """Write one self-contained HTML page: how good the policy is, and what it does.

    The page holds summaries of rows. The only rows in it are those drawn in a plant's trends. It
    needs no scripts and no network.

    Args:
        policy: A Policy. For one action taken always, a function or None, the parts that describe
            a Policy are left out. For a `SystemModel`, the page is about that model.
        data: A log, or episodes collected from an environment.
        estimate: What `evaluate` returned. Without it, the page says "Not evaluated".
    """
    if isinstance(policy, SystemModel):
        if estimate is not None:
            raise InputError("estimate goes with a policy, not with a model.")
        check_writable(path)
        return _write("system.html", system.parts(policy, data), path)
    require_transitions(data)
    policy = policy.item() if isinstance(policy, np.generic) else policy
    if not isinstance(estimate, Estimate | None):
        raise InputError(f"estimate must be what evaluate returns, not {type(estimate).__name__}.")
    if estimate is None and not isinstance(policy, Policy):
        raise InputError(
            f"A report needs a Policy or an estimate; policy is {type(policy).__name__}. See load."
        )
    check_writable(path)
    camera = policy.camera if isinstance(policy, Policy) else None
    if camera is not None:
        policy, data = policy.behind_camera, camera.watched(data, policy.action_space)
    parts = _parts(policy, data, estimate)
    return _write(
        "page.html", parts | {"looks": camera and looks(camera, parts["influence"])}, path
    )


def _write(template: str, parts: dict[str, Any], path: PathLike) -> None:
    page = _templates().get_template(template).render(parts)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _parts(policy: Any, data: Transitions, estimate: Estimate | None) -> dict[str, Any]:
    ours, is_log = isinstance(policy, Policy), not facts.measured(estimate)
    constant = isinstance(policy, Label) and isinstance(data.action_space, DiscreteActions)
    stages, settings = facts.stage_of_rows(data), policy.settings if ours else {}
    judged = estimate if estimate is not None and estimate.reliable else None
    sampled = (
        SampledDecisions.of(policy, data, stages)
        if (ours or constant) and len(data) >= FEWEST_ROWS
        else None
    )
    parts = {
        "policy": policy if ours else None,
        "constant": str(policy) if constant else None,
        "estimate": estimate,
        "is_log": is_log,
        "unit": (unit := "step" if stages is None else "stage"),
        "verdict": facts.verdict(estimate, facts.outcome(data), unit),
        "outcome": facts.outcome(data),
        "baselines": judged and comparisons.baselines(judged),
        "subgroups": estimate and comparisons.subgroups(estimate),
        "budgets": judged and comparisons.budgets(judged, settings.get("budget", {})),
        "rule": settings.get("rule"),
        "data": facts.data_check(data, sampled.unusual if sampled else None, is_log=is_log),
        "curve": facts.learning_curve(policy) if ours else None,
        "sampled": sampled,
        "plant": judged and operation.plant(judged),
        "remembers": ours and isinstance(policy.core, Recurrent),
        **dict.fromkeys(("influence", "departures", "map", "summary")),
    }
    # What a policy with memory does in a lone row says little of what it does in a loop.
    if sampled is None or parts["remembers"]:
        return parts
    columns = []
    if ours:
        parts["influence"] = found = influence(sampled)
        columns = found.columns
        parts["summary"] = None if parts["rule"] else decisions.summary(sampled, columns)
        parts["map"] = policy_map.policy_map(sampled, columns) if columns else None
    if is_log:
        parts["departures"] = decisions.departures(sampled, columns)
    return parts


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foretree.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": drawing.percent, "short": drawing.short}
    environment.globals |= {
        "RAMP": drawing.RAMP,
        "TOLERANCE": TOLERANCE,
        "FEWEST_IN_CELL": policy_map.FEWEST_ROWS,
    }
    return environment
