"""Adds up the JUnit reports in a folder, and fails if any test did, or if none ran."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(folder: Path) -> int:
    total: Counter[str] = Counter()
    failed_steps = {marker.stem for marker in folder.glob("*.failed")}
    for step in sorted({file.stem for file in folder.iterdir()}):
        report = folder / f"{step}.xml"
        if report.exists():
            counts = Counter(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
        else:
            counts = Counter(passed=step not in failed_steps)
        # A step can fail outside any test, as when its runner crashes.
        if step in failed_steps and not counts["failed"]:
            counts["failed"] = 1
        print(f"{step:<24}{counts['passed']:>7} ok{counts['failed']:>5} failing{counts['skipped']:>5} skipped")
        total += counts
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
