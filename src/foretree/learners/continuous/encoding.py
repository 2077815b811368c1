"""Choosing the states that the networks see: standardized features, with images projected."""

import math

import numpy as np

from foretree.data.schema import Schema
from foretree.features.scaling import Scaler, leading_subspace

#: Images are reduced to this many principal components, and so are very many other features.
IMAGE_COMPONENTS, MOST_FEATURES = 24, 128
_SAMPLE_CELLS = 2**23


def pixel_mask(schema: Schema) -> np.ndarray:
    """Which features are pixels: those of large fields that hold bytes or have two axes or more."""
    sizes = [math.prod(field.shape) for field in schema.fields]
    images = [
        size > 2 * IMAGE_COMPONENTS and (schema.dtype == "uint8" or len(field.shape) > 1)
        for size, field in zip(sizes, schema.fields, strict=True)
    ]
    return np.repeat(images, sizes)[schema.feature_columns]


def fit_encoder(features: np.ndarray, pixels: np.ndarray, previous: Scaler | None) -> Scaler:
    """An encoder for these rows, of a size that depends on `pixels` alone."""
    others = np.flatnonzero(~pixels)
    if not pixels.any() and len(others) <= MOST_FEATURES:
        return Scaler.standardizing(features)
    sample = features[:: 1 + features.size // _SAMPLE_CELLS]
    shift, scale = Scaler.standardizing(sample)
    if pixels.any():  # they share a unit, and one that barely varies is mostly noise
        scale[pixels] = 1 / (sample[:, pixels].std(axis=0, dtype=float).max() or 1.0)
    rows = Scaler(shift, scale)(sample)
    projection, width = [], 0
    for columns, most in ((np.flatnonzero(pixels), IMAGE_COMPONENTS), (others, MOST_FEATURES)):
        block = np.zeros((len(shift), min(len(columns), most)))
        if len(columns) <= most:
            block[columns] = np.eye(len(columns))
        else:
            start = np.random.default_rng(0).normal(size=(len(columns), most))
            if previous is not None:
                start = previous.scale[columns, width : width + most] / scale[columns, None]
            block[columns] = _components(rows[:, columns], start)
        projection.append(block)
        width += block.shape[1]
    return Scaler(shift, scale[:, None] * np.hstack(projection))


def encoded(encoder: Scaler, features: np.ndarray) -> np.ndarray:
    """`encoder(features)`, in blocks: all images at once in float64 might not fit in memory."""
    blocks = np.array_split(features, 1 + features.size // _SAMPLE_CELLS)
    return np.concatenate([encoder(block) for block in blocks])


def _components(rows: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A basis of the leading principal subspace, by iteration, scaled to give unit variance."""
    basis = leading_subspace(rows, np.linalg.qr(start)[0].astype(np.float32), 6)
    # Of all bases of this subspace, take the nearest to `start`, which the networks have learned.
    left, _, right = np.linalg.svd(basis.T @ start)
    basis = basis @ left @ right
    return np.asarray(basis / ((rows @ basis).std() or 1.0))
