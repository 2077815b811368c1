"""The two ends of a graph: the user's columns to features, and actions to labels or units."""

from collections.abc import Sequence

import numpy as np

from foretree.data.cells import Label
from foretree.data.frames import Layout
from foretree.data.schema import Field, Schema, category_features
from foretree.export.categories import category_codes
from foretree.export.control import refusing, row_count
from foretree.export.tensor import take
from foretree.regressors.networks import Array


def input_type(schema: Schema, field: Field) -> np.dtype:
    if field.in_bytes and Layout(field.shape).is_frame(True):
        return np.dtype(np.uint8)
    return np.dtype(schema.dtype if field.categories is None else object)


def stacked(schema: Schema, inputs: Sequence[Array]) -> Array:
    """`Schema.stack`, of a schema that is `noticing`, with flat rows."""
    parts = []
    for field, values in zip(schema.fields, inputs, strict=True):
        if field.categories is not None:
            values = category_codes(values, field.categories)
        parts.append(values.reshape(-1, field.size))
    lengths = np.concatenate([row_count(each) for each in inputs])
    parts[0] = refusing(~(lengths == lengths[0]), "The columns differ in length.", parts[0])
    return np.concatenate(parts, axis=1)


def held(schema: Schema, features: Array) -> Array:
    """`encoded` rows as `Schema.features`: with the schema's constants in place."""
    if not schema.constants:
        return features
    values = np.full(schema.n_features, np.nan)
    np.put(values, *schema.constant_arrays)
    kind = np.result_type(features.dtype, np.float32)
    return np.where(np.isnan(values), features.astype(kind), values.astype(kind)).astype(
        features.dtype
    )


def encoded(schema: Schema, rows: Array) -> Array:
    """Stacked rows as numbers, is-blank flags, then categories."""
    if rows.dtype == np.uint8:
        return rows
    rows = refusing(np.isinf(rows), "An observation is infinite.", rows)
    rows = rows.astype(np.result_type(rows.dtype, schema.dtype))
    blank = np.isnan(rows)
    filled = np.where(blank, np.array(schema.fills or 0, rows.dtype), rows)
    parts = [
        take(source, np.array(columns), axis=1)
        for source, columns in [(filled, schema.numeric), (blank, schema.flagged)]
        if len(columns)
    ]
    codes = np.where(blank, -1, rows)
    parts += [take(category_features(n), codes[:, j]) for j, n in schema.categorical.items() if n]
    return np.concatenate(parts, axis=1).astype(rows.dtype)


def labels(known: tuple[Label, ...], codes: Array) -> Array:
    """The label of each code, and for -1 a blank if the type has one.

    A tensor has one type, so labels that share none become text.
    """
    kinds, table = set(map(type, known)), np.array(known)
    mixed = len(kinds) > 1 and kinds != {int, float}
    if mixed or table.dtype.kind not in "bif" or tuple(table.tolist()) != known:
        table = np.array([*map(str, known), ""], object)
    return take(np.append(table, np.nan) if table.dtype.kind == "f" else table, codes)
