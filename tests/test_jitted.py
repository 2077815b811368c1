import jax
import jax.numpy as jnp
import numpy as np
import pytest

from foretree.support.jitted import jit


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Counts them. Each `jit` starts with nothing in memory, as a new process does."""
    monkeypatch.setenv("FORETREE_CACHE_DIR", str(tmp_path))
    made, compile_ = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda x: made.append(1) or compile_(x))
    return made


def power(parts, exponent=2):
    return {"sum": jnp.sum(parts["x"] ** exponent)}


def answer(size=3, **static):
    return jit(power, "exponent")({"x": np.arange(size, dtype="f4")}, **static)["sum"]


def test_each_variant_is_compiled_once_and_no_setting_changes(compilations):
    settings = dict(jax.config.values)
    for _ in range(2):
        assert [answer(), answer(exponent=3), answer(4)] == [5, 9, 14]
    assert len(compilations) == 3
    assert jax.config.values == settings
    assert jax.grad(lambda x: jit(power)({"x": x})["sum"])(3.0) == 6


def test_a_cut_off_entry_is_replaced(compilations, tmp_path):
    answer()
    (entry,) = (tmp_path / "networks").iterdir()
    entry.write_bytes(entry.read_bytes()[:-10])
    assert [answer(), answer(), len(compilations)] == [5, 5, 2]


def test_a_full_disk_costs_only_time(compilations, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("foretree.support.atomic.sync", full)
    assert answer() == 5
    assert not list((tmp_path / "networks").iterdir())


def test_the_oldest_entries_make_room(compilations, tmp_path, monkeypatch):
    answer()
    (old,) = (tmp_path / "networks").iterdir()
    monkeypatch.setattr("foretree.support.jitted._MOST_BYTES", 1.5 * old.stat().st_size)
    answer(4)
    assert [path == old for path in (tmp_path / "networks").iterdir()] == [False]
