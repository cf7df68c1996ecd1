"""Compares tensord with its peers in one run, and prints Markdown tables."""

import argparse
import os
import sys
import time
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
    parser.add_argument("--seconds", type=float, default=2, help="of one round (default 2)")
    parser.add_argument("--rounds", type=int, help="for each contender (default 2, or 1 with --quick)")
    parser.add_argument("--peer", action="append", default=[], choices=[*REAL_SERVERS, "all"], help="try it too")
    parser.add_argument("--avx2", action="store_true", help="hold tensord and OpenVINO to AVX2")
    parser.add_argument("--report", type=Path, metavar="FILE", help="keep the tables so far in a file")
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

    if arguments.avx2:
        os.environ.update(TENSORD_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2")
    peers = REAL_SERVERS if "all" in arguments.peer else arguments.peer
    settings = Settings(arguments.seconds, arguments.rounds or 2 - arguments.quick, arguments.quick, (*peers,))
    rows: list[Row] = []
    failed, started = False, time.monotonic()
    for number, name in enumerate(chosen, 1):
        note(f"[{number}/{len(chosen)}, {time.monotonic() - started:.0f} s] {name}")
        try:
            for row in scenarios[name](settings):
                rows.append(row)
                note(f"  {row.table}: {row.label}" + (f": {row.ratio:.2f}x" if row.ratio else ""))
        except MissingCorpusError as error:
            note(f"  skipped: {error}")
        except Exception:
            note(traceback.format_exc())
            failed = True
        except KeyboardInterrupt:
            failed = True
            break
        if arguments.report:
            arguments.report.write_text(report.markdown(rows) + "\n")
    print(report.markdown(rows))
    if arguments.chart and any(row.ratio for row in rows):
        report.draw_chart(rows, arguments.chart)
    return int(failed)


sys.exit(main())
