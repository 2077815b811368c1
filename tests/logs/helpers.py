"""A small log, and ways to compare what was read."""

import warnings

import numpy as np

import foretree as ft

CLEAN = """\
episode,step,temp,grade,open,action,reward,terminated
1,0,1220.5,café,true,left,0.5,false
1,1,21.25,B,false,right,-1.5,false
1,2,,B,true,left,2,true
2,0,19.5,A,true,right,0,false
2,1,18.5,A,false,left,1,true
"""


def read(source, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return ft.read_log(source, **options)


def saved(folder, text, name="log.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


def pairs(data):
    """(observation, next observation or None) of a log with one column."""
    rows = zip(data.observations[:, 0], data.next_observations[:, 0], data.terminated, strict=True)
    return [(now, None if ended else following) for now, following, ended in rows]


def assert_same(a, b):
    assert a.action_space == b.action_space
    assert [f.categories for f in a.schema.fields] == [f.categories for f in b.schema.fields]
    for name in ("observations", "actions", "rewards", "next_observations", "terminated"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name)
    np.testing.assert_array_equal(a.truncated, b.truncated)
