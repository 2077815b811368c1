"""Choosing a camera: a few features of each frame compete with the pixels themselves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import all_finite
from foretree.data.frames import MAX_PIXELS, Layout
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.camera import (
    THUMBNAIL_SIDE,
    Camera,
    full_schema,
    memory_of,
    mixed,
    through,
)
from foretree.features.frames import Lens
from foretree.models.encoders.judging import Clips, Judge, overall
from foretree.models.encoders.lenses import components, fitted_lens
from foretree.models.encoders.motion import motion_weights
from foretree.models.encoders.scene import stills
from foretree.models.encoders.search import selected
from foretree.regressors.trees.grow import distinct_rows, mostly_repeat
from foretree.support.errors import InputError
from foretree.support.parallel import one_blas_thread

MOST_FRAMES = 4
#: In `Judge.loss`. Learning starts again behind a new camera, so it must cut errors by a third.
_RESTART = np.log(1.5)


class Choice(NamedTuple):
    camera: Camera | None  #: None: the frames as they are
    note: str


def check_frames(schema: Schema) -> None:
    """Refuse frames past the limits."""
    if len(schema.frames) > MOST_FRAMES:
        raise InputError(
            f"The observation has {len(schema.frames)} frames; the limit is {MOST_FRAMES}."
        )
    for field in (schema.fields[i] for i in schema.frames):
        if Layout(field.shape).pixels > MAX_PIXELS:
            raise InputError(
                f"The frames of {field.name!r} have shape {field.shape}; the limit is "
                f"{MAX_PIXELS:,} pixels. Make them smaller."
            )


def choose_camera(data: Transitions, current: Choice | None = None) -> Choice:
    """The best encoder of a log's frames. The `current` choice stands unless clearly beaten."""
    check_frames(schema := data.schema)
    is_small = not schema.has_large_frames
    in_use = current.camera if current and current.camera and current.camera.lenses else None
    kept = None if in_use else current  # of pixels
    with one_blas_thread():
        sample = Clips.of(data)
        if not all(map(all_finite, sample.frames)):
            return current or _pixels(schema, is_small, "some are blank")
        is_discrete = isinstance(data.action_space, DiscreteActions)
        if is_small and is_discrete and _can_be_looked_up(sample):
            return kept or _pixels(schema, is_small, "they repeat, and tell what follows")
        judge = Judge(sample)
        lenses, found = zip(*(fitted_lens(frames, sample) for frames in sample.frames), strict=True)
        every = mixed(lenses, found, np.eye(sum(len(lens.names) for lens in lenses)))
        values = sample.filled(every)
        features = values @ (mixing := selected(lenses, values, judge))
        # The features were picked on these very rows, so to replace others they pay their price.
        rivals, clear = [features], judge.price * features.shape[1]
        if in_use:
            pairs = zip(in_use.lenses, sample.frames, strict=True)
            given = [through(lens, frames) for lens, frames in pairs]
            rivals.append(sample.filled(mixed(in_use.lenses, given, in_use.mixing)))
        if is_discrete:
            # Small frames lose nothing as pixels, so there an encoder bears the burden of proof.
            margin = clear * (bool(kept) or is_small) - clear * bool(in_use)
            if _lead_of_pixels(sample, judge, rivals) > -margin:
                reason = "they predicted held-out steps as well as any encoder"
                return kept or _pixels(schema, is_small, reason)
        if current and in_use:
            new, old = (judge.loss(each, np.hstack(rivals), True) for each in rivals)
            if old < new + max(clear, _RESTART):
                return current
        hides = judge.goes_on.any() and np.isinf(every[:, mixing.any(axis=1)]).any()
        camera = _camera(
            sample, lenses, mixing, motion_weights(features, sample, judge), bool(hides)
        )
        share = 1 - judge.forward(features, features, True)[0][0]
    said = _described(camera, sample, share if np.ptp(data.rewards) else None)
    return Choice(camera, " ".join(said))


def _described(camera: Camera, sample: Clips, share: float | None) -> Iterator[str]:
    yield f"Frames are seen as: {', '.join(camera.names[: camera.mixing.shape[1]])}."
    for i, lens, frames in zip(camera.layouts, camera.lenses, sample.frames, strict=True):
        place = f" in {camera.schema.fields[i].name}" * (len(camera.lenses) > 1)
        lit = lens.lit(stills(frames)[::8])[0]
        masks = lens.masks(lit)
        colours = np.einsum("rop,rcp->oc", masks, lit.reshape(*lit.shape[:2], -1))
        for number, colour in enumerate(colours / masks.sum(axis=(0, 2))[:, None].clip(1e-9), 1):
            levels = ", ".join(f"{level:.3g}" for level in colour)
            yield f"Object {number}{place} has the colour ({levels})."
    if share is not None:
        yield f"These explain {share:.0%} of the variance of held-out rewards."
    if camera.remembers:
        yield "Earlier frames count too, so run the policy with policy.controller()."


def _camera(
    sample: Clips,
    lenses: Sequence[Lens],
    mixing: np.ndarray,
    motion: dict[int, np.ndarray],
    hides: bool,
) -> Camera:
    """With no more in its lenses than the features need. What `hides` needs a memory."""
    schema = sample.data.schema
    parts, mixings, names, attention = [], [], list[str](), []
    splits = np.split(mixing, np.cumsum([len(lens.names) for lens in lenses])[:-1])
    for i, lens, own, frames in zip(schema.frames, lenses, splits, sample.frames, strict=True):
        lens, kept = lens.part(np.flatnonzero(own.any(axis=1)))
        parts.append(lens)
        mixings.append(own[kept])
        prefix = f"{schema.fields[i].name} " * (len(schema.fields) > 1)
        names += [prefix + name for name in lens.names]
        maps = lens.attention(lens.lit(stills(frames))[0])
        attention.append(np.tensordot(np.abs(own[kept]).T, maps, 1).astype(np.float32))
    mixing = np.vstack(mixings)
    names = [
        " - ".join(names[j] for j in [column.argmax(), *np.flatnonzero(column < 0)])
        for column in mixing.T
    ]
    names += [f"motion of {names[j]}" for j in motion]
    entries = len(memory_of(mixing.shape[1] + len(sample.data.action_space)).rates) * hides
    weights = np.column_stack([*motion.values()]) if motion else np.zeros((entries, 0))
    return Camera(
        full_schema(schema), tuple(parts), mixing, weights, tuple(names), tuple(attention)
    )


def _can_be_looked_up(sample: Clips) -> bool:
    """Whether most frames recur, and the frame before does not halve the doubt about the next."""
    flat = [x.reshape(len(x), -1) for x in (*sample.frames, sample.others)]
    kinds = distinct_rows(np.hstack(flat, dtype=np.float32))[1]
    now, later = kinds[sample.now], kinds[sample.later]
    before = np.where(np.roll(sample.goes_on, 1), np.roll(now, 1), -1)

    def pairs(*keys: np.ndarray) -> int:
        counts = np.unique([sample.data.encoded_actions, *keys], axis=1, return_counts=True)[1]
        return int(counts @ (counts - 1))

    alone, doubt = (1 - pairs(later, *x) / max(pairs(*x), 1) for x in ([now], [now, before]))
    return mostly_repeat(now) and alone <= 2 * doubt


def _lead_of_pixels(sample: Clips, judge: Judge, rivals: list[np.ndarray]) -> float:
    """Over the best rival, on the reward and the next frame's principal components."""
    pixels = np.hstack([_thumbnails(frames) for frames in sample.frames])
    coarse = pixels[:, :: 1 + pixels.shape[1] // 1024].astype(np.float32)
    states = coarse @ components(coarse, 8)
    best = min(overall(*judge.forward(features, states, True)) for features in rivals)
    return best - overall(*judge.of_pixels(pixels, states))


def _pixels(schema: Schema, is_small: bool, reason: str) -> Choice:
    nothing = np.zeros((0, 0))
    if is_small:
        return Choice(None, f"Frames are taken pixel by pixel: {reason}.")
    note = (
        f"Frames are shrunk to about {THUMBNAIL_SIDE} a side, and taken pixel by pixel: {reason}."
    )
    return Choice(Camera(full_schema(schema), (), nothing, nothing, ()), note)


def _thumbnails(frames: np.ndarray) -> np.ndarray:
    frames = frames.transpose(0, 2, 3, 1)
    layout = Layout(frames.shape[1:])
    parts = [
        layout.shrunk(x, THUMBNAIL_SIDE) for x in np.array_split(frames, 1 + len(frames) // 64)
    ]
    return np.concatenate(parts).reshape(len(frames), -1)
