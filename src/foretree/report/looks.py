"""Where in the frame a policy looks: the pixels behind its features, weighted by influence."""

import numpy as np

from foretree.features.camera import Camera
from foretree.report.drawing import png, ramp, short
from foretree.report.influence import HeatMap, Influence


def looks(camera: Camera, influence: Influence | None) -> list[HeatMap]:
    """For each frame, the usual scene and a heat map. With no influence, features count alike."""
    names = camera.names[: camera.mixing.shape[1]]
    shares = dict(influence.shares if influence else ())
    weights = np.array([sum(shares.get(short(x), 0) for x in (n, f"motion of {n}")) for n in names])
    weights = weights if weights.any() else np.ones(len(names))
    maps = [np.tensordot(weights, attention, 1) for attention in camera.attention]
    hottest, found = max((heat.max() for heat in maps), default=0) or 1, []
    for i, lens, heat in zip(camera.layouts, camera.lenses, maps, strict=False):
        scene = lens.backgrounds[0]
        scene = scene.transpose(1, 2, 0) if len(scene) == 3 else scene.mean(axis=0)
        if not 1 < scene.max() < 256 or scene.min() < 0:  # not of bytes
            scene = 255 * (scene - scene.min()) / (np.ptp(scene) or 1)
        pictures = png(scene.astype(np.uint8)), png(ramp(np.sqrt(heat / hottest)))
        found.append(HeatMap(short(camera.schema.fields[i].name), *pictures))
    return found
