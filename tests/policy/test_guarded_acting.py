"""Failed sensors, columns that never varied, and actions that were not allowed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from export.helpers import Exported, one_step
from runs.plant import Plant

import foretree as ft
from foretree.estimators.target_policy import TargetPolicy
from foretree.features.scaling import Scaler
from foretree.policy.agent import Agent
from foretree.policy.explanation import noticing, unusual_rows
from foretree.policy.networks import NetworkCore
from foretree.policy.tables import act_on_table
from foretree.regressors.networks import new_network

GOOD = {"level": 9.0, "probe": 1.0, "grade": "A"}


@pytest.fixture(scope="module", params=[12, 200])
def tank(request):
    """Shut above a level of 5. Only `probe` was ever blank."""
    rng, count = np.random.default_rng(0), request.param
    level, actions = np.repeat(np.linspace(0, 10, count // 2), 2), ["open", "shut"] * (count // 2)
    probe = np.where(np.arange(count) % 3, 1.0, np.nan)
    columns = {"level": level, "probe": probe, "grade": rng.choice(["A", "B"], count)}
    return one_step(columns, actions, (np.array(actions) == "shut") == (level > 5))


@pytest.mark.parametrize(
    ("column", "blank"), [("level", None), ("level", np.nan), ("level", "n/a"), ("grade", " ")]
)
def test_one_row_or_a_batch_with_a_failed_sensor_is_refused_by_name(tank, tmp_path, column, blank):
    tank.save(tmp_path / "p")
    row, policy = GOOD | {column: blank}, ft.load(tmp_path / "p")
    for ask in (policy.act, policy.q_values, policy.explain):
        for observation in (row, pd.DataFrame([row])):
            with pytest.raises(ft.ForetreeError, match=f"'{column}' is blank"):
                ask(observation)
    with pytest.raises(ft.ForetreeError, match=f"Row 1, column '{column}' is blank"):
        policy.act([GOOD, row])


def test_usual_blanks_and_new_categories_are_no_failures(tank):
    sparse = {"level": 9.0, "grade": "A"}
    rows = [GOOD | {"probe": None}, GOOD | {"grade": "C"}, sparse]
    assert tank.act(rows).tolist() == ["shut"] * 3


@pytest.mark.parametrize(("column", "typo"), [("level", "levle"), ("probe", "prob")])
def test_a_misspelt_key_in_a_batch_is_refused(tank, column, typo):
    row = {typo if name == column else name: value for name, value in GOOD.items()}
    with pytest.raises(ft.ForetreeError, match=f"Row 1, column '{column}' is missing.*{typo}"):
        tank.act([GOOD, row])


def test_tables_and_graphs_leave_failed_rows_blank(tank, tmp_path, command):
    columns = {"level": [9, None, 1, 1], "probe": [None, 1, 1, 1], "grade": ["A", "A", "A", ""]}
    expected = ["shut", None, "open", None]
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns)):
        with pytest.warns(UserWarning, match="2 of 4 rows have no action.*'level', 'grade'"):
            assert tank.act(frame).tolist() == expected
    tank.save("p")
    frame.write_csv("rows.csv")
    assert '"without_action": 2' in command("act", "p", "rows.csv", "--output", "a.csv", "--json")
    written = pl.read_csv("a.csv")
    assert written["action"].to_list() == expected
    assert written["q_open"].null_count() == 2
    exported = Exported(tank, tmp_path)
    assert [each.name for each in exported.session.get_inputs()] == list(columns)  # all required
    result = exported(columns)
    assert result["failed"].tolist() == [False, True, False, True]
    assert result["action"].tolist() == ["shut", "", "open", ""]
    assert result["action_index"].tolist() == [1, -1, 0, -1]


def test_a_row_in_which_every_sensor_failed_keeps_its_place(tank, tmp_path):
    (tmp_path / "rows.csv").write_text("level,probe,grade\n9,1,A\n,,\n1,1,A\n\n")
    assert act_on_table(tank, tmp_path / "rows.csv")[0]["action"].to_list() == [
        "shut",
        None,
        "open",
    ]


def test_a_blank_that_training_had_may_also_lie_in_the_history():
    log = {
        "episode": [0] * 4,
        "x": [1.0, 2.0, None, 3.0],
        "action": list("abab"),
        "reward": [0] * 4,
    }
    data = ft.read_log(log, history=1, episode_end="cutoff")
    policy = ft.fitted_q_iteration(data, discount=0.5, iterations=1)
    assert policy.act({"x": 1.0}, history=[{"x": None, "action": "a"}]) == "a"


@pytest.mark.parametrize(("width", "kind"), [(3, "f8"), (3, "f4"), (200, "f4"), (200, "u1")])
def test_the_graph_marks_the_unusual_rows_that_a_table_does(tmp_path, width, kind):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(2, width))

    def draw(noise):
        rows = rng.normal(size=(300, 2)) @ mixing + noise * rng.normal(size=(300, width))
        rows[:, 0] = np.exp(rows[:, 0])
        return (100 + 10 * rows).clip(0, 255).astype(kind)

    policy = one_step(draw(0.1), [0, 1] * 150, [0] * 300)
    rows = np.vstack([draw(noise) for noise in (0.1, 0.3, 2)])
    marked = Exported(policy, tmp_path)(rows)["unusual"]
    assert marked[:300].mean() < 0.05 < 0.5 < marked[600:].mean()
    assert (marked != unusual_rows(policy.familiar, noticing(policy.schema), rows)).sum() <= 1


def test_a_column_that_never_varied_has_no_effect_but_is_noticed(tmp_path):
    """Random networks respond to every input, as trained ones do to an input that stood still."""
    rng = np.random.default_rng(0)
    rows = {"T1": rng.normal(size=50), "Q2": np.full(50, 3.0), "site": ["north"] * 50}
    data = ft.Transitions(rows, rng.uniform(0, 1, 50), np.zeros(50), rows, [True] * 50)
    agent = Agent.new(rng, 3, 1, [8])._replace(actor=new_network(rng, [3, 8, 1]))
    core = NetworkCore(Scaler(np.zeros(3), np.ones(3)), agent, np.empty((0, 1), "f4"), 1, 0.9)
    bare = ft.Policy(core, data.schema, data.action_space, 0.9)
    usual, moved = {"T1": 0.1, "Q2": 3.0, "site": "north"}, {"T1": 0.1, "Q2": -4.0, "site": "south"}
    assert bare.act(moved) != bare.act(usual)
    bare.trained_on(data).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    assert policy.act(moved) == policy.act(usual | {"Q2": 9.0}) == bare.act(usual)
    assert policy.act(usual | {"T1": 1.0}) != policy.act(usual)
    assert policy.explain(moved).action == policy.act(usual)
    assert "Q2" in policy.explain(usual | {"Q2": 9.0}).unusual_columns
    batch = {"T1": [0.1, 0.1, np.nan], "Q2": [3, -4, 3], "site": ["north", "south", "north"]}
    result = Exported(policy, tmp_path)(batch)
    np.testing.assert_allclose(result["action"][:, 0], [*bare.act(usual)] * 2 + [np.nan], 1e-5)
    assert result["unusual"].tolist() == [False, True, True]


def test_in_train_a_column_counts_once_it_has_varied():
    class Late(Plant):
        def observe(self):
            self.state = super().observe() * np.float32([len(self.trials) > 250, 1])
            return self.state

    held = []
    policy = ft.train(
        Late(), steps=500, discount=0, callback=lambda _, now: held.append(now.schema.constants)
    )
    assert (held[0], held[-1]) == (((0, 0.0),), ())
    assert policy.act([[-0.8, 0], [0.8, 0]]).tolist() == [0, 1]


def treatments(settled):
    """`taper` pays most, and `switch` next. Each is offered to half of the patients."""
    rng = np.random.default_rng(0)
    columns = {"age": rng.uniform(20, 80, 400), "responded": rng.integers(2, size=400)}
    tapers = (columns["responded"] if settled else rng.integers(2, size=400)) == 1
    actions = np.where(rng.random(400) < 0.5, "keep", np.where(tapers, "taper", "switch"))
    rewards = (actions == "switch") + 2 * (actions == "taper")
    return one_step(columns, actions, rewards, allowed=np.c_[np.ones(400, bool), ~tapers, tapers])


def test_without_a_mask_the_policy_keeps_to_what_such_states_allowed(tmp_path, command):
    treatments(settled=True).save("p")
    policy, rows = ft.load("p"), {"age": [33.0, 71.0], "responded": [0, 1]}
    assert replace(policy, allowed_actions=None).act(rows).tolist() == ["taper", "taper"]
    assert policy.act(rows).tolist() == ["switch", "taper"]
    unmasked = ft.Transitions(rows, ["switch", "taper"], [1, 2], rows, [True] * 2)
    judged = TargetPolicy(policy, unmasked.schema, unmasked.action_space)
    assert judged(unmasked.observations).tolist() == [[1, 0], [0, 1]]
    assert policy.explain({"age": 33, "responded": 0}).action == "switch"
    assert policy.act(rows, allowed=["keep", "taper"]).tolist() == ["taper", "taper"]
    exported = Exported(policy, tmp_path)
    assert exported(rows, np.empty((0, 3)))["action"].tolist() == ["switch", "taper"]
    assert exported(rows, [[True] * 3])["action"].tolist() == ["taper", "taper"]
    assert [each.name for each in exported.session.get_inputs()] == ["age", "responded", "allowed"]
    pl.DataFrame(rows).write_csv("rows.csv")
    assert pl.read_csv(command("act", "p", "rows.csv").encode())["action"][0] == "switch"


def test_a_mask_that_the_state_does_not_settle_is_asked_for(tmp_path, command):
    treatments(settled=False).save("p")
    policy, rows = ft.load("p"), {"age": [33.0], "responded": [0]}
    with pytest.raises(ft.ForetreeError, match="Give them with allowed"):
        policy.act(rows)
    assert policy.act(rows, allowed=["keep", "switch"]).tolist() == ["switch"]
    exported = Exported(policy, tmp_path)
    with pytest.raises(ValueError, match="allowed"):
        exported(rows)
    assert exported(rows, [[True, True, False]])["action"].tolist() == ["switch"]
    pl.DataFrame(rows).write_csv("rows.csv")
    assert "--allowed" in command("act", "p", "rows.csv")
