"""Training a `Detector` with no labels: a keypoint's next place should follow from its last two.

The loss is slow feature analysis of the keypoints (Wiskott and Sejnowski, 2002), with second
differences, and priors that a part is precise, compact and of one size (Zhang et al., 2018).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from foretree.features.frames import Detector
from foretree.models.encoders.scene import farthest
from foretree.regressors.networks import Array, Layer, Network, rescaled
from foretree.support.jitted import jit

KEYPOINTS, _HIDDEN = 12, 16
_SAMPLE = 1000  # foreground pixels, from which the network starts
#: Each step of Adam takes so many clips of so many frames. The rate rises at first, and then falls.
_STEPS, _CLIPS, _FRAMES, _RATE = 300, 16, 5, 0.02
#: Nothing is gained below these variances. In pixels squared: of one place about another, of a
#: place's noise, and of a part's pixels. And of a size over its mean.
_DISTINCT, _SHARP, _SMALL, _STEADY = 2.0, 0.002, 4.0, 0.003
_PRECISION, _COMPACTNESS, _CONSTANCY = 0.2, 0.5, 0.3  # the weights of the priors
_ADAM = optax.scale_by_adam()


def trained_detector(
    described: np.ndarray, changed: np.ndarray, points: np.ndarray, goes_on: np.ndarray
) -> Detector:
    """From some pixels of frames in order of time, and whether each frame `goes_on` to the next.

    The pixels' descriptors, whether they are foreground, and their places are (frames, pixels, _).
    """
    rng = np.random.default_rng(0)
    sample = rng.choice(described[changed[..., 0] >= changed.mean()], _SAMPLE).astype(float)
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    whitening = axes / np.sqrt(variances + 0.003 * variances[-1] + 1e-3)
    white = (described - mean.astype(np.float32)) @ whitening.astype(np.float32)
    network = _first_network((sample - mean) @ whitening, rng)
    state, steps = _ADAM.init(network), min(_STEPS, 2 * len(white))
    for step in range(steps):
        clips = (rng.integers(len(white), size=(_CLIPS, 1)) + np.arange(_FRAMES)) % len(white)
        unbroken = goes_on[clips[:, :-2]] & goes_on[clips[:, 1:-1]]
        rate = np.float32(_RATE * np.interp(step / steps, [0, 0.1, 0.5, 1], [0, 1, 1, 0]))
        batch = white[clips], changed[clips], points[clips], unbroken
        network, state = _improved(network, state, rate, batch)
    detector = _detector(network)
    weights = whitening @ detector.hidden_weights
    first = weights, detector.hidden_biases - mean @ weights
    return Detector(*(np.asarray(x, np.float32) for x in (*first, *detector[2:])))


def _first_network(pixels: np.ndarray, rng: np.random.Generator) -> Network:
    """Each keypoint starts on pixels like one that stands out, so that small parts are found."""
    exemplars = pixels[np.resize(np.roll(farthest(pixels, _HIDDEN + 1), -1), _HIDDEN)]
    lengths = np.linalg.norm(exemplars, axis=1).clip(1e-9)
    weights = rng.normal(0, 0.02, (_HIDDEN, KEYPOINTS)) + np.eye(_HIDDEN, KEYPOINTS) / 2
    layers = (exemplars.T / lengths, -0.4 * lengths[None]), (weights, np.full((1, KEYPOINTS), -2))
    return tuple(Layer(*(x.astype(np.float32) for x in layer)) for layer in layers)


def _detector(network: Network) -> Detector:
    hidden, last = rescaled(network, 3)  # so that the last layer learns faster
    return Detector(*hidden, *last)


@jit
def _improved(network: Any, state: Any, rate: Array, batch: Any) -> Any:
    updates, state = _ADAM.update(jax.grad(_loss)(network, *batch), state)
    return jax.tree.map(lambda old, update: old - rate * update, network, updates), state


def _loss(network: Any, described: Array, changed: Array, points: Array, unbroken: Array) -> Array:
    """The arrays are (clips, frames, pixels, _). `unbroken` marks three frames in a row."""
    masks = _detector(network).shares(described) * changed
    powers = jnp.concatenate([points, jnp.square(points).sum(-1, keepdims=True)], axis=-1)
    sizes = masks.sum(axis=2) + 1e-3
    means = jnp.einsum("cfpk,cfpd->cfkd", masks, powers) / sizes[..., None]
    places = means[..., :2]
    spreads = (means[..., 2] - jnp.square(places).sum(-1)).clip(0).mean((0, 1))
    # A second difference of white noise has six times its variance.
    jolts = jnp.diff(places, 2, axis=1) * unbroken[..., None, None]
    noise = jnp.square(jolts).mean((0, 1, 3)) / 6 + _SHARP
    places = (places - places.mean((0, 1))).swapaxes(2, 3).reshape(-1, KEYPOINTS)
    covariance = places.T @ places / len(places) + jnp.diag(noise + _DISTINCT)
    information = jnp.linalg.slogdet(covariance)[1] - jnp.log(noise + _DISTINCT).sum()
    extent = jnp.log(spreads + _SMALL) + jnp.log1p(2 / (sizes + 0.1)).mean((0, 1))  # nor vanishing
    flicker = jnp.log((sizes / sizes.mean((0, 1))).var((0, 1)) + _STEADY)
    priors = _PRECISION * jnp.log(noise) + _COMPACTNESS * extent + _CONSTANCY * flicker
    return priors.sum() - information
