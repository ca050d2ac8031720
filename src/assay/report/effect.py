"""Draws a finding's `effect`: the observed share with its interval, beside the expected share."""

from typing import Any

from assay.records import Finding, share_text
from assay.report.canvas import BAD, INK, Plot, Point, draw, errors

_SHARES = ("observed", "low", "high", "expected")
_SMALL = 0.25  # Shares that all lie under this get an axis of their own size.


def effect_plots(finding: Finding) -> list[Plot]:
    """Empty where a finding has no effect, or a plug-in keeps something else under that name."""
    effect = finding.figures.get("effect")
    if not isinstance(effect, dict) or not all(_is_share(effect.get(name)) for name in _SHARES):
        return []
    observed, low, high, expected = (effect[name] for name in _SHARES)
    most = max(high, expected)
    end = 1.25 * most if 0 < most < _SMALL else 1.0

    def paint(axes: Any) -> None:
        from matplotlib.ticker import PercentFormatter

        spread = errors([Point(0, observed, low, high)])
        axes.errorbar([observed], [0], xerr=spread, fmt="o", color=BAD, capsize=4)
        axes.plot([expected], [1], "D", color=INK, markersize=5)
        axes.axvline(expected, color=INK, linestyle=":", linewidth=1)
        axes.set_yticks([0, 1], [f"observed {share_text(observed)}", f"expected {share_text(expected)}"])
        axes.set(xlim=(-0.02 * end, 1.02 * end), ylim=(1.6, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False, axis="y")

    title = f"How often: {effect.get('what', finding.check)}"
    caption = (
        f"The bar, {share_text(low)} to {share_text(high)}, is an interval that allows for an early stop."
    )
    if low <= expected <= high:
        caption += " It reaches the expected share, since a plain count is blunter than the test that failed."
    return [Plot(title, caption, draw(f"effect {finding.check} {finding.arm}", paint, left=0.26, height=1.5))]


def _is_share(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
