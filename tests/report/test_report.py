"""The page, for policies whose rule is known."""

import base64
import io
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from typing import Any

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foretree as ft
from foretree.data.actions import bounded
from foretree.evaluation.estimate import Comparison, Estimate
from foretree.policy.core import Core
from foretree.policy.rules import RuleSearch, covered
from foretree.report import facts, write_report
from foretree.report.influence import influence
from foretree.report.policy_map import policy_map
from foretree.report.sampled import SampledDecisions
from foretree.support.errors import InputError

GOOD = Estimate(
    reliable=True, reason="Why.", value=86.2, low=85, high=87.4, gain=9.1, gain_low=7.9,
    gain_high=10.4, logged=77.1, discount=1, horizon=4, episodes=200,
)  # fmt: skip


@dataclass
class Known(Core):
    """Follows a function of the features, and counts the rows that it is asked about."""

    kind = "known"
    rule: Any
    count: int = 0
    asked: int = 0
    to_parts = from_parts = None

    def q_values(self, features, actions=None):
        return np.eye(self.count)[np.asarray(self.rule(features), int)]

    def choose(self, features, allowed):
        self.asked += len(features)
        return super().choose(features, allowed) if self.count else self.rule(features)


def known(data, rule):
    count = len(getattr(data.action_space, "labels", ()))
    return ft.Policy(Known(rule, count), data.schema, data.action_space, 0.9).trained_on(data)


def log(rows, actions, **more):
    rewards = np.random.default_rng(9).normal(size=len(actions))
    return ft.Transitions(rows, actions, rewards, rows, np.ones(len(actions)), **more)


class Page(HTMLParser):
    """The tags, and the text of each part by its id."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self._texts, self._part = html, [], {}, "head"
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag in ("header", "section", "footer"):
            self._part = dict(attrs).get("id", tag)

    def handle_data(self, data):
        self._texts[self._part] = self._texts.get(self._part, "") + data

    def __getitem__(self, part):
        return " ".join(self._texts[part].split())

    @property
    def parts(self):
        return list(self._texts)[1:-1]


@pytest.fixture
def page(tmp_path):
    def page(policy, data, estimate=GOOD):
        write_report(policy, data, tmp_path / "r.html", estimate=estimate)
        made = Page((tmp_path / "r.html").read_text("utf-8"))
        assert not re.search(r"\bnan\b|\binf\b", re.sub('base64,[^"]*', "", made.html))
        return made

    return page


def plant(n=3000, seed=0):
    """The log always holds. The policy cools above 70 degrees, but only grade B."""
    rng = np.random.default_rng(seed)
    rows = {"noise": rng.random(n), "heat": rng.uniform(40, 100, n)}
    rows["grade"] = rng.choice(["A", "B", "C"], n, p=[0.3, 0.6, 0.1])
    data = log(rows, ["hold"] * n, action_space=["cool", "hold"])
    return known(data, lambda x: ~((x[:, 1] > 70) & (x[:, 2] == 1))), data, rows


def test_a_known_rule_is_found_with_its_columns_and_departures(page):
    policy, data, rows = plant()
    made = page(policy, data)
    assert made.parts == ["verdict", "data", "departures", "columns", "map", "rules", "learning"]
    assert "If heat is above 70 and grade is B, then cool" in made["rules"]
    assert "If heat is above 70 and grade is not B, then hold" in made["rules"]
    assert "agree with the policy in 100% of 750 decisions" in made["rules"]
    share = f"{np.mean((rows['heat'] > 70) & (rows['grade'] == 'B')):.0%}"
    assert f"differently in {share}" in made["departures"]
    assert (
        f"heat is above 70 and grade is B {share} of decisions; it differs in 100%"
        in made["departures"]
    )
    shares = dict(influence(SampledDecisions.of(policy, data)).shares)
    assert shares == pytest.approx({"heat": 0.6 * 0.5, "grade": 0.5 * 0.48, "noise": 0}, abs=0.05)


def test_the_map_shows_the_rule_and_where_there_is_no_data():
    policy, data, rows = plant()
    study = SampledDecisions.of(policy, data[(rows["grade"] != "A") | (rows["heat"] < 70)])
    drawn = policy_map(study, influence(study).columns)
    names = {shape: name for name, _, shape in drawn.layers[0].legend}
    for cell in drawn.layers[0].cells:
        heat, grade = drawn.across.values[cell.x], drawn.up.ticks[cell.y].text
        assert (names[cell.shape] == "cool") == (heat > 70 and grade == "B")
        assert (
            abs(heat - 70) < 4 or grade == "C" or (cell.size == 0) == (heat > 70 and grade == "A")
        )


def test_another_log_may_order_things_differently_and_hold_other_labels(page):
    rng = np.random.default_rng(1)
    rows = {"grade": rng.choice(["C", "B", "Z"], 900, p=[0.5, 0.3, 0.2]), "extra": rng.random(900)}
    rows |= {"heat": rng.uniform(40, 100, 900), "noise": rng.random(900)}
    actions = rng.choice(["hold", "abort"], 900)
    made = page(plant()[0], log(rows, actions))
    assert "grade is B and heat is above 70, then cool" in made["rules"]
    cools = (rows["heat"] > 70) & (rows["grade"] == "B")
    assert f"differently in {np.mean(cools | (actions == 'abort')):.0%}" in made["departures"]
    assert f"{np.mean(rows['grade'] == 'Z'):.0%} are unlike" in made["data"]
    with pytest.raises(InputError, match="no column 'noise'"):
        page(plant()[0], log({"heat": rows["heat"]}, actions))


def test_agreement_is_measured_on_rows_that_did_not_make_the_rules(page):
    rows, agreements = np.random.default_rng(0).random((20, 90, 10)), []
    for each in rows:
        data = log(each, np.arange(90) % 2)
        text = page(known(data, lambda x: x.sum(axis=1) * 1e6 % 2), data)["rules"]
        agreements.append(int(re.search(r"in (\d+)%", text)[1]))
    assert np.mean(agreements) == pytest.approx(50, abs=7)


def test_continuous_actions_with_their_columns_in_another_order(page):
    rows = {"level": np.random.default_rng(0).uniform(0, 10, 900)}
    data = log(
        rows, np.tile([100.0, 5.0], (900, 1)), action_space=bounded([0, 0], [100, 10], ("a", "b"))
    )
    policy = known(data, lambda x: np.c_[np.where(x[:, 0] > 4, 1, -0.5), 0 * x[:, 0]])
    swapped = log(
        rows, pl.DataFrame({"b": [5.0] * 900, "a": [100.0] * 900}), action_space="continuous"
    )
    made = page(policy, swapped)
    assert "If level is at most 4, then a ≈ 25, b ≈ 5" in made["rules"]
    assert f"differently in {np.mean(rows['level'] <= 4):.0%}" in made["departures"]
    assert "one column" in made["map"]


def test_the_heat_map_finds_the_pixel(page):
    images = np.random.default_rng(0).integers(256, size=(600, 9, 14, 3), dtype=np.uint8)
    data = log(images, np.arange(600) % 2)
    made = page(known(data, lambda x: x.reshape(-1, 9, 14, 3)[:, 2, 11, 1] > 100), data)
    source = [attrs["src"] for tag, attrs in made.tags if tag == "img"][1]
    heat = np.array(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("L"))
    assert np.unravel_index(heat.argmin(), heat.shape) == (2, 11)
    assert "observation[2, 11, 1] is above 100, then 1" in made["rules"]


def test_blanks_and_history_get_rules(page):
    rng = np.random.default_rng(0)
    dose = np.where(rng.random(1200) < 0.3, np.nan, rng.random(1200))
    data = log({"dose": dose}, np.arange(1200) % 2)
    assert "If dose is blank, then 1" in page(known(data, lambda x: x[:, 1]), data)["rules"]
    text = page(known(data, lambda x: (x[:, 0] > 0.8) | (x[:, 1] > 0)), data)["rules"]
    assert "If dose is above 0.8, then 1" in text
    assert "If dose is blank, then 1" in text
    text = page(known(data, lambda x: x[:, 0] > 0.2), data)["rules"]
    assert "If dose is above 0.2 (or blank), then 1" in text
    frame = {"episode": np.arange(1200) // 6, "x": rng.random(1200), "reward": rng.random(1200)}
    frame["action"] = rng.choice(["l", "r"], 1200)
    data = ft.read_log(pl.DataFrame(frame), history=1, episode_end="terminal")
    assert (
        "If x[-1] is above 0.5, then r" in page(known(data, lambda x: x[:, 1] > 0.5), data)["rules"]
    )


def test_a_category_that_names_single_rows_is_not_shown(page):
    data = log({"name": [f"patient {i}" for i in range(60)]}, np.arange(60) % 2)
    made = page(known(data, lambda x: x[:, ::2].sum(axis=1) % 2), data)
    assert "map" in made.parts
    assert "patient" not in made.html


def test_a_policy_takes_only_what_was_allowed(page):
    policy, _, rows = plant()
    data = log(rows, ["hold"] * 3000, action_space=["hold", "cool"], allowed=["hold"])
    assert "differently in 0%" in page(policy, data)["departures"]


def test_hostile_names_stay_text_and_nothing_is_fetched(page):
    rng, evil = np.random.default_rng(0), "\"'><script>alert(1)</script>{{7*7}}"
    rows = {evil: rng.random(600), "w" * 50_000: rng.choice([evil, "<img src=x>\ud800"], 600)}
    data = log(rows, rng.choice([evil, "</svg>&amp;"], 600))
    policy = replace(known(data, lambda x: (x[:, 0] > 0.5) & (x[:, 1] > 0)), notes=(evil,))
    made = page(replace(policy, settings={evil: evil}), data, replace(GOOD, reason=evil))
    assert all(evil in made[part] for part in made.parts)
    assert "</svg>&amp;" in made["rules"]
    assert not {"script", "img", "a", "iframe"} & {tag for tag, _ in made.tags}
    links = [attrs[key] for _, attrs in made.tags for key in ("href", "src") if key in attrs]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not re.search(r"https?:|@import|url\((?!#)", made.html)
    assert len(made.html) < 50_000


def test_work_and_size_are_bounded_and_no_row_is_shown(page, monkeypatch):
    monkeypatch.setattr(facts, "_CHECKED_ROWS", 20_000)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50_000, 40))
    data = log(rows, rng.integers(100, size=50_000), action_space="discrete")
    policy = known(data, lambda x: (x[:, 33] * 20 + 50).clip(0, 99))
    made = page(policy, data)
    assert policy.core.asked < 7500
    assert len(made.html) < 60_000
    assert re.search(r"outcome\. observation_33 ?9\d%", made["columns"])
    assert "the first 20,000 of 50,000" in made["data"]
    assert "does not reduce to a few rules" in made["rules"]
    assert not re.search(r"\d\.\d{5}", made["map"] + made["rules"] + made["departures"])


@given(
    st.integers(1, 80), st.integers(1, 3), st.sampled_from([0, 1e-12, 1, 1e15]), st.integers(0, 9)
)
def test_any_small_log_gets_a_page(tmp_path_factory, n, actions, scale, seed):
    rng = np.random.default_rng(seed)
    rows = {"x": rng.normal(size=n) * scale + 1.7e9 * (seed == 1), "none": np.full(n, np.nan)}
    rows["kind"] = rng.choice(np.array([None, *"abcdefghijkl"[: 1 + 3 * (seed % 4)]]), n)
    data = log(rows, rng.integers(actions, size=n) + 0.5 * (seed % 2))
    count = len(getattr(data.action_space, "labels", ()))
    policy = known(
        data, lambda x: (x[:, 0] > 0) * (count - 1) * x[:, -1] if count else np.sin(x[:, :1])
    )
    path = tmp_path_factory.getbasetemp() / "small.html"
    write_report(policy, data, path)
    assert ("rules" in Page(path.read_text("utf-8")).parts) == (n >= 20)
    assert not re.search(r"\bnan\b|\binf\b", path.read_text("utf-8"))


@given(st.integers(0, 1000), st.integers(1, 7))
def test_exactly_one_rule_covers_each_row(seed, most):
    rng = np.random.default_rng(seed)
    numbers = np.where(rng.random(300) < 0.2, np.nan, rng.integers(5, size=300))
    kinds = rng.choice(np.array([None, *"abcde"]), 300)
    data = log({"x": numbers, "kind": kinds}, np.arange(300) % 2)
    features = data.features()[0]
    values = np.sin(features[:150] @ rng.normal(size=(features.shape[1], 3)))
    rules = RuleSearch(features[:150], data.schema).best(values, most)
    assert len(rules) <= most
    assert (sum(covered(rule, features).astype(int) for rule in rules) == 1).all()


@pytest.mark.parametrize(
    ("gains", "words"),
    [
        (
            (7.9, 9.1, 10.4),
            "Better than logged practice The policy is expected to earn about 9.1 more",
        ),
        ((-3, -2, -1), "Worse than logged practice The policy is expected to earn about 2.0 less"),
        ((-1, 1, 3), "could be anything from -1.0 to +3.0"),
    ],
)
def test_verdicts_and_their_pictures(page, gains, words):
    estimate = replace(GOOD, gain_low=gains[0], gain=gains[1], gain_high=gains[2])
    made = page(None, plant(100)[1], estimate)
    assert made.parts == ["verdict", "data"]
    assert words in made["verdict"]
    shapes = {attrs.get("class"): attrs for _, attrs in made.tags}
    places = [("range", "x"), ("range", "width"), ("point", "cx"), ("zero", "x1")]
    left, width, point, zero = (float(shapes[kind][key][:-1]) for kind, key in places)
    drawn = (np.array([left, point, left + width]) - zero) * (gains[2] - gains[0]) / width
    assert drawn == pytest.approx(gains, abs=0.02)


def test_a_trial_is_told_in_its_own_words(page):
    rng = np.random.default_rng(0)
    second = np.arange(200) % 2
    rows = {"second": second, "age": rng.uniform(20, 80, 200)}
    actions = np.where(second, rng.choice(["coach", "wait"], 200), "diet")
    data = ft.Transitions(
        rows, actions, rng.random(200), rows, second, episodes=np.arange(200) // 2
    ).replaced(reward_name="<b>kilos lost</b>")
    policy = known(data, lambda x: 1 + x[:, 0])
    policy = replace(policy, notes=("A tuning number: 0.123.",), settings={"rule": ["Always <i>."]})
    made = page(policy, data, replace(GOOD, horizon=2))
    assert "raise <b>kilos lost</b> by about 9.1 over 2 stages" in made["verdict"]
    assert "taken as known before the decision" in made["data"]
    assert re.search(
        r"Stage1diet100%100%Stage2coach\d+%0%wait", made["departures"].replace(" ", "")
    )
    assert "Always <i>." in made["rule"]
    assert "rules" not in made.parts
    assert "0.123" in made.html
    assert "0.123" not in re.sub(r"(?s)<details>.*?</details>", "", made.html)


def test_baselines_and_subgroups_are_drawn_to_scale(page):
    single = Comparison(
        baseline="the best single action", gain=1, gain_low=-2, gain_high=4, action="a"
    )
    unsure = Estimate(reliable=False, reason="Few.", discount=1, horizon=4, episodes=9)
    estimate = replace(GOOD, comparisons=(single,), by="<s>", subgroups={"f": GOOD, "m": unsure})
    made = page(None, plant(100)[1], estimate)
    assert "does not show that personalising helps" in made["baselines"]
    assert "always a +1.0 (-2.0 to +4.0)" in made["baselines"]
    assert "By <s>" in made["subgroups"]
    assert "m 9 episodes cannot tell" in made["subgroups"]
    zero = [float(x["x1"][:-1]) for _, x in made.tags if x.get("class") == "zero"][1]
    dots = [float(x["cx"][:-1]) - zero for _, x in made.tags if x.get("class") == "point"]
    assert dots[1] / dots[2] == pytest.approx(9.1, rel=0.01)


def test_gain_is_drawn_against_the_budget(page):
    """Mail gains a uniform amount, so the best share s of rows gains s - s * s / 2."""
    rng = np.random.default_rng(0)
    rows, actions = {"keen": rng.random(1000)}, rng.choice(["mail", "none"], 1000)
    rewards = (actions == "mail") * rows["keen"] + 0.1 * rng.normal(size=1000)
    data = ft.Transitions(rows, actions, rewards, rows, np.ones(1000))
    policy = ft.fit(data, discount=1, budget={"mail": 0.2})
    estimate = ft.evaluate(policy, data, baseline="none")
    shares = np.array([each.share for each in estimate.budgets])
    assert shares.tolist() == [0, 0.1, 0.2, 0.25, 0.5, 0.75, 1]
    assert [x.gain for x in estimate.budgets] == pytest.approx(shares - shares**2 / 2, abs=0.03)
    made = page(policy, data, estimate)
    assert re.search(r"Always 'none'-?0\.0[0-2]\d*estimated", made["verdict"])
    assert [x["cx"] for _, x in made.tags if x.get("r") == "7" and x["class"] == "own"] == ["20.0%"]


def test_cannot_tell_shows_no_figure(page):
    unsure = Estimate(
        reliable=False, reason="No overlap.", discount=1, horizon=4, episodes=9, methods={"q": 4321}
    )
    made = page(*plant(100)[:2], unsure)
    assert "Cannot tell" in made["verdict"]
    assert "No overlap." in made["verdict"]
    assert not re.search(r"4,?321|interval", "".join(made[part] for part in made.parts))


def test_an_environment_has_no_logged_practice(page):
    policy, data, _ = plant(100)
    curve = np.c_[np.arange(1, 5001) * 10, np.repeat([3.0, 40.0], 2500)]
    estimate = replace(GOOD, logged=None, gain=None, gain_low=None, gain_high=None)
    made = page(replace(policy, learning_curve=curve), data, estimate)
    assert not re.search(r"\blog(ged)?\b|problem", "".join(made[x] for x in made.parts), re.I)
    assert "from 3 to 40" in made["learning"]
    assert "86.2" in made["verdict"]


def test_a_constant_action_and_a_run_that_did_not_settle(page):
    policy, data, _ = plant(100)
    made = page("cool", data)
    assert made.parts == ["verdict", "data", "departures"]
    assert "differently in 100%" in made["departures"]
    assert "only one action was ever taken" in made["data"]
    assert "The data check found 2 problems" in made["verdict"]
    assert (
        "had not settled" in page(replace(policy, settings={"converged": False}), data)["learning"]
    )


def test_bad_arguments_and_a_full_disk_lose_nothing(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (policy, data, _), path = plant(100), tmp_path / "r.html"
    path.write_text("old")
    with pytest.raises(InputError, match="must be Transitions"):
        write_report(policy, "log.csv", path)
    with pytest.raises(InputError, match="needs a Policy"):
        write_report("p.foretree", data, path)
    with pytest.raises(InputError, match="does not exist"):
        write_report(policy, data, tmp_path / "absent" / "r.html")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_report(policy, data, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_report_needs_no_heavy_library():
    code = "import sys, foretree.report; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"jax", "sklearn", "matplotlib"} & set(loaded.stdout.split())
