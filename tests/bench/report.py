"""Rows as Markdown tables and as a chart."""

import platform
import re
import statistics
from collections.abc import Iterable
from pathlib import Path

from tests.bench.scenario import CORES, Row


def figure(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(CORES)} cores"


def _by_table(rows: Iterable[Row]) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = {}
    for row in rows:
        tables.setdefault(row.table, []).append(row)
    return tables


def _cells(row: Row) -> dict[str, str]:
    cells = {"Workload": row.label}
    if row.ratio is not None:
        cells["Ratio"] = f"**{row.ratio:.2f}x**"
    if row.goal is not None:
        cells["Goal"] = f"{row.goal:g}x"
    return cells | {column: figure(value) for column, value in row.cells.items()}


def markdown(rows: Iterable[Row]) -> str:
    lines = [f"Measured on {hardware()}. A cell of the form a / b gives tensord's figure, then the peer's."]
    for title, members in _by_table(rows).items():
        cells = [_cells(row) for row in members]
        columns = list(dict.fromkeys(column for line in cells for column in line))
        lines += ["", f"### {title}", "", f"| {' | '.join(columns)} |", "|---" + "|--:" * (len(columns) - 1) + "|"]
        lines += [f"| {' | '.join(line.get(column, '') for column in columns)} |" for line in cells]
        ratios = [row.ratio for row in members if row.ratio]
        if len(ratios) > 1:
            lines += ["", f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x."]
    return "\n".join(lines)


def draw_chart(rows: Iterable[Row], file: Path) -> None:
    """Bars for the ratios of the first table that has any. The file's suffix picks the format."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensord", "font.size": 10})
    title, members = next(iter(_by_table(row for row in rows if row.ratio).items()))
    chart = Figure(figsize=(8, 1.1 + 0.34 * len(members)), layout="constrained")
    axes = chart.subplots()
    bars = axes.barh([row.label for row in members], [row.ratio for row in members], height=0.62, color="#2563eb")
    axes.bar_label(bars, fmt="%.1fx", padding=4)
    axes.axvline(1, color="#111827", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(f"{title}: tensord's speed over the best peer's", loc="left", fontweight="bold")
    axes.set_xlabel(f"The dashed line is the peer. {hardware()}.")
    chart.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
