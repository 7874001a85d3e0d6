"""Run the benchmarks, and replace their rows in results/benchmarks.csv."""

import argparse

import pandas as pd

from benchmarks import (
    attack,
    calls,
    episodes,
    footprint,
    interfaces,
    lingbot,
    paper,
    simulator,
    startup,
    stream,
    table8,
)
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.provenance import machine
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.report.tables import save_table

GROUPS = {
    "simulator": simulator,
    "attack": attack,
    "stream": stream,
    "episodes": episodes,
    "startup": startup,
    "footprint": footprint,
    "table8": table8,
    "calls": calls,
    "interfaces": interfaces,
    "lingbot": lingbot,
    "paper": paper,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    names = parser.parse_args().groups or list(GROUPS)
    for name in names:
        check_choice("benchmark group", name, GROUPS)
    path = open_project().results / "benchmarks.csv"
    for name in names:
        new = pd.DataFrame(row._asdict() | {"ratio": row.ratio} for row in GROUPS[name].measure())
        if new.empty:  # it needs a device that this machine lacks
            continue
        print(new.to_string(index=False, float_format="{:.3g}".format), flush=True)
        new["processor"] = machine()["processor"]
        # Rows of other devices stay: no one host can measure them all.
        table = pd.concat([pd.read_csv(path), new]) if path.exists() else new
        save_table(table.drop_duplicates("benchmark", keep="last"), path)


run_command(main)
