"""Draws docs/benchmarks/peers.png from the tables on the pages, so that each figure is written down once.

python -m benchmarks.charts
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGES = Path(__file__).parent.parent / "docs" / "benchmarks"
OURS, PEERS = "#1f6feb", ["#8c959f", "#d0d7de"]


def column(page, heading):
    """From the first cell of each row to its number under this heading, in the first table that has it."""
    text = re.sub(r"[`*]", "", (PAGES / f"{page}.md").read_text(encoding="utf-8"))
    tables = [
        [[cell.strip() for cell in row[1:-1].split("|")] for row in found.splitlines()]
        for found in re.findall(r"(?m)(?:^\|.*\n)+", text)
    ]
    head, _, *rows = next(table for table in tables if heading in table[0])
    cells = {row[0]: row[head.index(heading)] for row in rows}
    return {name: float(cell.replace(",", "")) for name, cell in cells.items() if cell}


def bars(axes, values, ours, title):
    colours = [OURS if name.startswith(ours) else PEERS[0] for name in values]
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt="{:,g}", padding=3)
    axes.set(title=title, xticks=[], xlim=(0, 1.18 * max(values.values())))
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)


def scores(axes):
    names = ["langmem-nodes", "mem0 2.2.1, no model", "Dense search alone"]
    columns = {name: column("recall", name) for name in names}
    scored_by_all = [row for row in columns[names[0]] if all(row in each for each in columns.values())]
    for place, (name, colour) in enumerate(zip(names, [OURS, *PEERS], strict=True)):
        values = {row: columns[name][row] for row in scored_by_all}
        drawn = axes.bar([n + 0.27 * (place - 1) for n in range(len(values))], values.values(), 0.25, color=colour)
        axes.bar_label(drawn, fmt="%.1f", padding=2, fontsize=8)
        drawn.set_label(name)
    axes.set_xticks(range(len(values)), [name.split(":")[0] for name in values])
    axes.set(title="Evidence that reaches the prompt, %", yticks=[], ylim=(0, 120))
    axes.legend(loc="upper center", ncols=3, frameon=False, fontsize=8)
    axes.spines["left"].set_visible(False)


def peers():
    figure, ((a, b), (c, d)) = plt.subplots(2, 2, figsize=(13.5, 7), layout="constrained")
    figure.get_layout_engine().set(hspace=0.1, wspace=0.04)
    scores(a)
    bars(b, column("recall", "Median ms"), "context", "Time to recall, ms")
    bars(c, column("store", "Top-10 search, ms"), "QdrantStore", "Top-10 search among 10,000 items, ms")
    sizes = column("checkpointer", "MB at 500 turns")
    shown = {name: sizes[name] for name in ("CompactSaver", "SqliteSaver, DeltaChannel", "SqliteSaver")}
    bars(d, shown, "CompactSaver", "Checkpoints of 500 turns, MB")
    return figure


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"})
    peers().savefig(PAGES / "peers.png", dpi=100)
