"""Objects as sets of colours, as the cameras in some policy files of format 2 tell them.

Each pixel is taken for a blend of a background and one colour (difference matting).
"""

from typing import NamedTuple

import numpy as np

from foretree.regressors.networks import Array


class Matting(NamedTuple):
    palette: np.ndarray  #: (colours, channels)
    objects: np.ndarray  #: (backgrounds, objects, colours): each one's colours

    def masks(self, lit: Array, backgrounds: np.ndarray, noise: np.ndarray) -> Array:
        """(rows, objects, pixels): how much of each pixel each object covers."""
        seen, colours, masks = lit.reshape(*lit.shape[:2], -1), self.palette, []
        for background, objects in zip(backgrounds, self.objects, strict=True):
            behind = background.reshape(len(background), -1)
            change, ones = seen - behind, np.ones((1, len(behind)), np.float32)
            squares, along = ones @ np.square(change), colours @ change - ones @ (change * behind)
            contrasts = np.square(colours[:, :, None] - behind).sum(axis=1) + np.float32(1e-12)
            cover = (along / contrasts).clip(0, 1)
            misfits = squares + cover * (cover * contrasts - 2 * along)
            if len(behind) == 1:  # any grey is a blend of a stronger one, so the nearer wins
                misfits = misfits + (squares + contrasts - 2 * along) / 8
            # Colours that fit within the noise of the best share the pixel.
            shares = np.maximum(misfits.min(axis=1, keepdims=True) + noise**2 / 4 - misfits, 0)
            totals = np.ones((1, len(colours)), np.float32) @ shares
            changed = (squares / noise**2 - 1).clip(0, 1)
            masks.append(objects @ (cover * shares) * (changed / totals))
        return sum(masks[1:], masks[0])
