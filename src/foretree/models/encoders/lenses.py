"""Fitting a lens: the background, the objects' detector, and the patterns.

Patterns are the linear features of a blurred frame that best predict themselves a step later
(time-lagged independent components; Molgedey and Schuster, 1994), and those that vary most.
"""

import numpy as np

from foretree.features.camera import through
from foretree.features.frames import MOMENTS, Lens, blocks, blurred, descriptors, evenly_lit
from foretree.models.encoders.judging import Clips
from foretree.models.encoders.scene import scene, stills

PATTERNS, _WHITENED = 6, 32  # of each kind, and the principal components that are searched
_PIXELS = 384  # of each frame, from which the detector learns
_GLIMPSE = 0.05  # of an object's usual size: with less in sight, its place is not known


def fitted_lens(frames: np.ndarray, sample: Clips) -> tuple[Lens, np.ndarray]:
    """The lens of every candidate for one of a sample's frames, and its features of them."""
    from foretree.models.encoders.keypoints import KEYPOINTS, trained_detector  # imports JAX

    background, steady, noise = scene(stills(frames))
    points = np.indices(frames.shape[2:], np.float32).reshape(2, -1).T
    # The foreground comes first. If there is too much, the same pixels stand for it each time.
    ranks, found = np.random.default_rng(0).random(len(points), np.float32), []
    for block in blocks(frames):
        lit = evenly_lit(block, background, steady, noise)[0]
        described, changed = descriptors(lit, background, noise)
        some = np.argpartition(ranks - (changed[:, 0] > 0), min(_PIXELS, len(ranks) - 1))[
            :, :_PIXELS
        ]
        pixels = (x[np.arange(len(some))[:, None], :, some] for x in (described, changed))
        found.append((blurred(lit), *pixels, points[some] - points[-1] / 2))
    coarse, *arrays = map(np.concatenate, zip(*found, strict=True))
    described, changed, points = (x[sample.now] for x in arrays)
    detector = trained_detector(described, changed, points, sample.goes_on)
    moves = ~sample.data.terminated
    patterns = _patterns(coarse, sample.now[moves], sample.later[moves])
    lens = Lens(background[None], steady, noise, np.zeros(KEYPOINTS), patterns, detector)
    features = through(lens, frames)
    sizes = np.quantile(features[:, : KEYPOINTS * len(MOMENTS) : len(MOMENTS)], 0.9, axis=0)
    return lens._replace(least=np.float32(_GLIMPSE * sizes).clip(0.01)), features


def components(rows: np.ndarray, count: int) -> np.ndarray:
    """(columns, at most `count`): the leading principal components, scaled to unit variance."""
    centred = rows - rows.mean(axis=0)
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], count + 8)).astype(rows.dtype)
    for _ in range(3):  # Halko, Martinsson and Tropp (2011)
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, sizes, directions = np.linalg.svd(centred @ basis, full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-3 * sizes[0] + 1e-5 * np.abs(rows).max() * len(rows) ** 0.5)
    return np.asarray(basis @ directions[kept[:count]].T / sizes[kept[:count]] * len(rows) ** 0.5)


def _patterns(coarse: np.ndarray, now: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The most predictable directions, and then as many of those that vary most."""
    whitening = components(coarse, min(_WHITENED, len(coarse) // 8 + 1))
    white = (coarse - coarse.mean(axis=0)) @ whitening
    steps = white[later] - white[now]
    slowest = np.linalg.eigh(steps.T @ steps)[1][:, : PATTERNS * (len(now) > len(whitening.T))]
    return np.hstack([whitening @ slowest, whitening[:, :PATTERNS]], dtype=np.float32)
