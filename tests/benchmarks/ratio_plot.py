"""Plots speeds as multiples of a peer's, in SVG."""

import math
from xml.sax.saxutils import escape

LEFT, WIDTH = 290, 560


def plot(rows: dict[str, list[float]], lowest: int, highest: int, legend: str) -> str:
    """A line of dots for each label. The scale has the powers of two from `lowest` to `highest`."""

    def across(ratio: float) -> str:
        power = min(max(math.log2(ratio), lowest), highest)
        return f"{LEFT + (power - lowest) * WIDTH / (highest - lowest):.1f}"

    right, bottom = LEFT + WIDTH, 26 * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + 30}" height="{bottom + 40}"'
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    ]
    for power in range(lowest, highest + 1):
        x, shade = across(2.0**power), "#444" if power == 0 else "#ddd"
        parts.append(f'<path d="M{x} 5V{bottom}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{2.0**power:g}x</text>')
    for row, (label, ratios) in enumerate(rows.items()):
        y = 20 + 26 * row
        parts.append(f'<text x="{LEFT - 15}" y="{y + 4}" text-anchor="end">{escape(label)}</text>')
        for i, ratio in enumerate(ratios):
            place = f'cx="{across(ratio)}" cy="{y + (i * 7 + 7) % 15 - 7}"'
            parts.append(f'<circle {place} r="4" fill="#3b75af" opacity="0.7"/>')
    place = f'x="{LEFT + WIDTH // 2}" y="{bottom + 33}"'
    parts.append(f'<text {place} text-anchor="middle">{escape(legend)}</text></svg>')
    return "\n".join(parts) + "\n"
