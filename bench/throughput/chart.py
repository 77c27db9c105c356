"""The chart of docs/design/benchmarks.md."""

from collections.abc import Mapping
from html import escape


def bars(groups: Mapping[str, Mapping[str, float]]) -> str:
    """An SVG of calls a second: for each heading, a bar for each proxy."""
    longest = max(rate for rates in groups.values() for rate in rates.values())
    shapes, y = [], 8
    for heading, rates in groups.items():
        shapes.append(
            f'<text x="16" y="{(y := y + 24)}" font-weight="600">{escape(heading)}</text>'
        )
        for name, rate in rates.items():
            y, width = y + 28, 400 * rate / longest
            colour = "#2563eb" if "gateway" in name else "#94a3b8"
            shapes += [
                f'<text x="16" y="{y}">{escape(name)}</text>',
                f'<rect x="170" y="{y - 15}" width="{width:.0f}" height="20" fill="{colour}"/>',
                f'<text x="{178 + width:.0f}" y="{y}">{rate:,.0f}</text>',
            ]
        y += 14
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 6}" fill="#0f172a" '
        'font-family="sans-serif" font-size="14"><rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
