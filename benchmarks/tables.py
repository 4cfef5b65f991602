"""Measurements as Markdown, and their places in docs/speed.md."""

import re
from pathlib import Path
from statistics import geometric_mean

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
MEAN_TARGET = 10
USER_RULE_TARGET = 1.3
INTERFACES = {"cli": "command line", "python": "Python", "call": "Python, whole call"}


def text(value):
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"


def verdict(value, least=None, most=None, unit=""):
    met = value >= least if most is None else value <= most
    bound = f"≥ {text(least)}" if most is None else f"≤ {text(most)}"
    return f"{bound}{unit}: {'met' if met else '**missed**'}"


def line(row):
    return "| " + " | ".join(map(text, row)) + " |"


def markdown(rows):
    columns = max(rows, key=len)
    body = [line(row.get(column) for column in columns) for row in rows]
    return "\n".join([line(columns), "|" + "---|" * len(columns), *body])


def ratio(result):
    return min(result["peers"].values()) / result["ours"]


def cell_row(cell, result):
    form = min(result["peers"], key=result["peers"].get)
    return {
        "Cell": cell.name,
        "S x A": f"{result['states']} x {result['actions']}",
        "Runs": cell.runs,
        "Steps": int(cell.steps),
        "Through": INTERFACES[cell.via],
        "Fastest peer": form,
        "Peer ns": result["peers"][form],
        "fastpg ns": result["ours"],
        "Ratio": ratio(result),
        "Target": verdict(ratio(result), least=cell.target),
        "Compile s": round(result["compile"], 1),
    }


def matrix_summary(cells, results):
    ratios = {cell.name: ratio(results[cell.name]) for cell in cells}
    mean = geometric_mean(ratios.values())
    weakest = min(cells, key=lambda cell: ratios[cell.name] / cell.target).name
    met = sum(ratios[cell.name] >= cell.target for cell in cells)
    lines = [
        f"- Geometric mean of the ratios: **{text(mean)}** ({verdict(mean, least=MEAN_TARGET)}).",
        f"- Cells that meet their target: {met} of {len(cells)}. "
        f"The weakest against its target is {weakest}, at {text(ratios[weakest])}.",
    ]
    for cell in [cell for cell in cells if cell.twin in ratios]:
        cost = results[cell.name]["ours"] / results[cell.twin]["ours"]
        lines.append(
            f"- A user's copy of `pg` takes {text(cost)} times as long as the built-in rule "
            f"({verdict(cost, most=USER_RULE_TARGET)})."
        )
    return "\n".join(lines)


def write(section, body):
    """Replace what lies between the section's two markers."""
    opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
    page, found = re.subn(
        f"{opening}.*{closing}",
        lambda _: f"{opening}\n{body}\n{closing}",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if not found:
        raise LookupError(f"{PAGE} has no markers {opening} and {closing}")
    PAGE.write_text(page, encoding="utf-8")
