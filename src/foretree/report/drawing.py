"""Numbers, axes and colours for the page. Positions are in percent, so pictures fit any width."""

import base64
import io
import math
from typing import Any, NamedTuple

import numpy as np

#: Okabe and Ito's colours, which stay apart for colour-blind readers. Each also gets a shape.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800")
GREY = "#7b8794"
#: From light to dark, so that it also reads in grey.
RAMP = ("#f7eec5", "#a9d3b5", "#4ba3b5", "#2a62a0", "#1b2459")
_LONGEST = 80
#: Controls that would reverse the text after a name.
_TURNING = dict.fromkeys([*range(0x202A, 0x202F), *range(0x2066, 0x206A)])


class Tick(NamedTuple):
    at: float
    text: str


class Axis(NamedTuple):
    """A range of numbers laid over 0 to 100 percent."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Any, margin: float = 0.05) -> "Axis":
        low, high = float(np.min(values)), float(np.max(values))
        pad = (high - low) * margin if high > low else abs(high) / 10 or 1.0
        return cls(low - pad, high + pad)

    def at(self, values: Any) -> Any:
        return np.round(100 * (np.asarray(values) - self.low) / (self.high - self.low), 2)

    def ticks(self, most: int = 5) -> list[Tick]:
        """Round numbers within the range."""
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [Tick(float(self.at(i * step)), number(i * step, 10 * step)) for i in counts]


def points(across: Any, up: Any) -> str:
    """Those of an SVG line or shape, in which heights count from the top."""
    return " ".join(f"{x:g},{100 - y:.4g}" for x, y in zip(across, up, strict=True))


def number(value: float, span: float | None = None) -> str:
    """A figure to about a hundredth of `span`, or else in full. No trailing zeros."""
    value = float(value)
    if span and math.isfinite(span):
        value = round(value, 1 - math.floor(math.log10(span / 2)))
    return f"{value + 0.0:{',' * (abs(value) >= 1e4)}.15g}"


def percent(share: float) -> str:
    """A share that is never rounded to none or all."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def short(text: object, most: int = _LONGEST) -> str:
    """Text of bounded length. Long names often differ only at the end, so that is kept."""
    text = str(text).translate(_TURNING)
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most // 3) :]}"


def ramp(shares: np.ndarray) -> np.ndarray:
    """Numbers from 0 to 1 as (..., 3) bytes of colour."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in RAMP])
    channels = [np.interp(shares, np.linspace(0, 1, len(RAMP)), each) for each in stops.T]
    return np.asarray(np.stack(channels, axis=-1), np.uint8)


def png(pixels: np.ndarray) -> str:
    """Bytes (height, width) or (height, width, 3) as an address that holds the image itself."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
