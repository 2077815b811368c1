"""The rows of a graph's input whose actions cannot be trusted."""

import numpy as np

from foretree.data.schema import Schema
from foretree.export.tensor import take
from foretree.policy.explanation import UNSEEN
from foretree.policy.familiar import Familiar
from foretree.regressors.networks import Array


def failed(schema: Schema, rows: Array) -> Array:
    """`Schema.failed`."""
    return np.isnan(rows.astype(np.float32)) & schema.required


def unseen(schema: Schema, rows: Array) -> Array:
    """Whether a row has a category that training did not."""
    coded = np.isin(np.arange(rows.shape[1]), list(schema.categorical))
    return ((rows.astype(np.float32) == UNSEEN) & coded).any(axis=1)


def unusual(familiar: Familiar, features: Array) -> Array:
    """`Familiar.unusual`."""
    (shift, scale), (basis, centres, whiteners) = familiar.scaler, familiar.groups
    kind = np.result_type(features.dtype, np.float32)
    scaled = (features - shift.astype(kind)) * scale.astype(kind)
    points = np.where(familiar.tailed, 2 * np.arcsinh(scaled / 2), scaled).astype(np.float32)
    lengths = _squares(points)
    if basis.size:
        points = points @ basis
    nearest = (points @ centres.T - _squares(centres) / 2).argmax(axis=1)
    whitened = (points - take(centres, nearest))[:, None] @ take(whiteners, nearest)
    distances = _squares(whitened[:, 0]), lengths - _squares(points)
    near = (distances[0] <= familiar.thresholds[0]) & (distances[1] <= familiar.thresholds[1])
    beyond = (features < familiar.limits[0]) | (features > familiar.limits[1])
    return (beyond.astype(float).sum(axis=1) > familiar.thresholds[2]) | ~near


def _squares(rows: Array) -> Array:
    return np.square(rows).sum(axis=1)
