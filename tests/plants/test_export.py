from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from plants.simulated import Cellar, Oven, fitted, read, run

import foretree as ft
from foretree.data.formula import OPERATIONS, Formula
from foretree.export.control import declared
from foretree.export.graph import Graph
from foretree.export.tensor import ROWS, Tensor
from foretree.planning.limits import MoveLimits


class InGraph:
    """The loop of docs/deployment.md."""

    def __init__(self, policy, path):
        ft.export_onnx(policy, path)
        self.session, self.memory = onnxruntime.InferenceSession(path), {}

    def act(self, row, **more):
        inputs = {name: np.array([value], float) for name, value in row.items()}
        names = ["action", "next_memory", "failed"]
        action, memory, self.failed = self.session.run(names, inputs | self.memory | more)
        self.memory = {"memory": memory}
        return np.ravel(action)[0]


def test_the_graph_follows_the_controller_through_blanks_and_overrides(tmp_path):
    policy = replace(fitted(Oven), limits=MoveLimits((0.5,), 2))
    graph, controller, oven = InGraph(policy, tmp_path / "m.onnx"), policy.controller(), Oven(1)
    oven.target, applied = 215.0, 4.0
    for step in range(40):
        row = oven.row() | ({"heat": np.nan} if 20 <= step < 23 else {})
        given = step in (0, 10)
        ours = controller.act(row, applied if given else None)[0]
        theirs = graph.act(row, applied=np.array([[applied if given else np.nan]]))
        assert theirs == pytest.approx(ours, abs=1e-4)
        assert abs(theirs - applied) <= 0.5 or not given
        oven.step(applied := 3.0 if step == 9 else ours)


def test_the_graph_gives_no_action_after_too_many_blanks(tmp_path):
    graph, row = InGraph(fitted(Oven), tmp_path / "m.onnx"), Oven().row()
    assert np.isnan(graph.act(row | {"heat": np.nan}))
    assert graph.act(row) == pytest.approx(fitted(Oven).act(row)[0], abs=1e-4)
    blank = [np.isnan(graph.act(row | {"heat": np.nan})) for _ in range(7)]
    assert blank == [False] * 5 + [True] * 2
    assert graph.failed[0]


def test_the_graph_switches_as_the_controller_does_and_holds(tmp_path):
    policy = replace(fitted(Cellar), limits=MoveLimits(None, 3))
    graph = InGraph(policy, tmp_path / "m.onnx")
    theirs, ours = (run(Cellar(1), x.act, 60)["chiller"] for x in (graph, policy.controller()))
    assert theirs.equals(ours)
    lengths = theirs.rle().struct.field("len")
    assert len(lengths) > 4
    assert lengths[:-1].min() >= 3


@pytest.mark.parametrize("name", [name for name, (count, _) in OPERATIONS.items() if count])
def test_each_operation_of_a_formula_is_exported(name):
    from onnx import helper

    columns = "abc"[: OPERATIONS[name][0]]
    formula, graph = Formula(name, (name, *(("column", x) for x in columns))), Graph(columns)
    inputs = {x: Tensor(graph, x, (ROWS,), np.dtype(float)) for x in columns}
    result = formula(inputs)
    parts = [*map(declared, inputs.values())], [declared(result)], [*graph.constants.values()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, *parts),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21)],
    )
    rng = np.random.default_rng(0)
    values = {x: rng.choice([-2.0, -0.3, 0.0, 0.7, 1.0, 3.0], 200) for x in columns}
    (got,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, values)
    np.testing.assert_allclose(got, formula(values), rtol=1e-5, atol=1e-6)


def test_a_copy_of_an_action_that_never_varied_is_exported(tmp_path):
    with pytest.warns(UserWarning, match="only one action"):
        policy = ft.fit(read(Oven, run(Oven(), lambda _: 4.0, 300)), discount=0.9)
    assert run(Oven(1), InGraph(policy, tmp_path / "m.onnx").act, 3)[
        "gas"
    ].to_list() == pytest.approx([4] * 3)
