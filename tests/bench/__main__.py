"""Compares tensord with its peers in one run, and prints Markdown tables."""

import argparse
import sys
import traceback
from fnmatch import fnmatchcase
from pathlib import Path

from tests.bench import report
from tests.bench.peer import REAL_SERVERS
from tests.bench.scenario import Row, Settings, all_scenarios, note
from tests.support.paths import MissingCorpusError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run.sh", description=__doc__)
    parser.add_argument("names", nargs="*", default=["served"], help="groups, names or globs (default: served)")
    parser.add_argument("--list", action="store_true", help="list the scenarios")
    parser.add_argument("--quick", action="store_true", help="one short round, on one core only")
    parser.add_argument("--seconds", type=float, help="of one round (default 3, or 2 with --quick)")
    parser.add_argument("--rounds", type=int, help="for each contender (default 2, or 1 with --quick)")
    parser.add_argument("--peer", action="append", default=[], choices=REAL_SERVERS, help="install and try it too")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the first table as .svg or .png")
    return parser.parse_args()


def main() -> int:
    arguments, scenarios = parse_arguments(), all_scenarios()
    if arguments.list:
        print("\n".join(scenarios))
        return 0
    chosen: list[str] = []
    for pattern in arguments.names:
        matches = [name for name in scenarios if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/")]
        if not matches:
            sys.exit(f"no scenario matches {pattern}; --list shows them")
        chosen += [name for name in matches if name not in chosen]

    seconds, rounds = (2, 1) if arguments.quick else (3, 2)
    settings = Settings(arguments.seconds or seconds, arguments.rounds or rounds, arguments.quick, (*arguments.peer,))
    rows: list[Row] = []
    failed = False
    for number, name in enumerate(chosen, 1):
        note(f"[{number}/{len(chosen)}] {name}")
        try:
            for row in scenarios[name](settings):
                rows.append(row)
                note(f"  {row.table}: {row.label}" + (f": {row.ratio:.2f}x" if row.ratio else ""))
        except MissingCorpusError as error:
            note(f"  skipped: {error}")
        except Exception:
            note(traceback.format_exc())
            failed = True
    print(report.markdown(rows))
    if arguments.chart:
        report.draw_chart(rows, arguments.chart)
    return int(failed)


sys.exit(main())
