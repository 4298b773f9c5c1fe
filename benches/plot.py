"""Curves against message size, on two logarithmic axes, as SVG."""

import math
from collections.abc import Callable
from html import escape

Curve = dict[int, float]  # by size in bytes

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 64, 590, 44, 350
# Told apart with any colour vision.
COLOURS = {
    "tagwire": "#d55e00",
    "ompi4": "#56b4e9",
    "ompi5": "#0072b2",
    "ucx": "#009e73",
    "libfabric": "#cc79a7",
    "mpich": "#777777",
}


def scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: round(start + (end - start) * math.log(value / low) / span, 1)


def ticks(low: float, high: float) -> list[float]:
    """Round values, from the last at or under `low` to the first at or over `high`."""
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    values = [step * 10.0**power for power in range(-6, 9) for step in steps]
    first, last = max(v for v in values if v <= low), min(v for v in values if v >= high)
    return [value for value in values if first <= value <= last]


def size_label(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 2)
    return f"{size / 1024**unit:g} {('B', 'KiB', 'MiB')[unit]}"


def text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}"{extra}>{escape(words)}</text>'


def svg(title: str, unit: str, curves: dict[str, Curve]) -> str:
    sizes = sorted({size for curve in curves.values() for size in curve})
    values = [value for curve in curves.values() for value in curve.values()]
    levels = ticks(min(values), max(values))
    x, y = scale(sizes[0], sizes[-1], LEFT, RIGHT), scale(levels[0], levels[-1], BOTTOM, TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}"'
        f' viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 24, title, "start", ' font-size="14" font-weight="bold"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "message size"),
        text(-(TOP + BOTTOM) / 2, 16, unit, extra=' transform="rotate(-90)"'),
    ]
    for level in levels:
        parts.append(f'<path d="M{LEFT} {y(level)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(level) + 4, f"{level:g}", "end"))
    for size in sizes:
        parts.append(f'<path d="M{x(size)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(text(x(size), BOTTOM + 18, size_label(size)))
    for index, (name, curve) in enumerate(curves.items()):
        width = 3 if name == "tagwire" else 1.5
        pen = f'fill="none" stroke="{COLOURS[name]}" stroke-width="{width}"'
        points = " ".join(f"{x(size)},{y(value)}" for size, value in sorted(curve.items()))
        key = TOP + 10 + 20 * index
        parts.append(f'<polyline points="{points}" {pen}/>')
        parts.append(f'<path d="M{RIGHT + 16} {key}h24" {pen}/>')
        parts.append(text(RIGHT + 46, key + 4, name, "start"))
    return "\n".join([*parts, "</svg>\n"])
