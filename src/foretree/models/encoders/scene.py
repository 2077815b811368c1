"""What does not move in a camera's view: its background, its light and its noise."""

import numpy as np
from scipy.ndimage import median_filter

from foretree.features.frames import COARSE, blurred, evenly_lit

_STILLS = 192
#: A pixel has changed if by so many deviations of the noise, and by this share of the full range.
_NOISE_DEVIATIONS, _LEAST_CHANGE = 2.5, 0.04
_PLAIN = 0.05  # with detail in a smaller share of its pixels, a scene has no clutter


def stills(frames: np.ndarray) -> np.ndarray:
    """A few of the frames, evenly spaced, in single precision."""
    places = np.linspace(0, len(frames) - 1, min(len(frames), _STILLS)).astype(int)
    return np.ascontiguousarray(frames[places], np.float32)


def scene(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A lens's background, steady pixels and noise."""
    mean, pixels = frames.mean(axis=0), frames[0, 0].size
    floor = np.array([_LEAST_CHANGE * (float(np.ptp(frames)) or 1.0)], np.float32)
    lit = evenly_lit(frames, mean, np.full((pixels, 1), 1 / pixels, np.float32), floor)[0]
    variances = lit.var(axis=0).sum(axis=0).reshape(-1, 1)
    calm = (variances <= np.median(variances)).astype(np.float32)
    lit = evenly_lit(frames, mean, steady := calm / calm.sum(), floor)[0]
    # What mostly rests in one place would pass for background, were like frames all counted.
    usual = np.median(lit[farthest(blurred(lit), len(lit) // 6 + 1)], axis=0)
    deviation = np.sqrt(np.square(lit - usual).sum(axis=1).mean(axis=0).ravel() @ steady)
    # In a view that moves as a whole, nothing is steady, and what differs is not noise.
    noise = np.clip(_NOISE_DEVIATIONS * deviation, floor, 5 * floor)
    # With no clutter, any detail may be an object that has yet to leave its place.
    plain = _plain(usual)
    is_plain = (np.square(usual - plain).sum(axis=0) > noise**2).mean() < _PLAIN
    return plain if is_plain else usual, steady, noise


def farthest(points: np.ndarray, count: int) -> np.ndarray:
    """The places of points that are far from each other (Gonzalez, 1985)."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


def _plain(background: np.ndarray) -> np.ndarray:
    """A median over a third of the frame, taken on a coarse grid."""
    step = -(-max(background.shape[1:]) // (2 * COARSE))
    coarse = background[:, ::step, ::step]
    coarse = median_filter(coarse, (1, *[max(coarse.shape[1:]) // 3 | 1] * 2))
    fine = coarse.repeat(step, axis=1).repeat(step, axis=2)
    return np.asarray(fine[:, : background.shape[1], : background.shape[2]])
