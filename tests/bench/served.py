"""Requests a second over HTTP, beside the best peer: first with the server on one core, then with nothing pinned."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.bench.load import Load, http_request, run_load
from tests.bench.peer import BASELINE, Peer
from tests.bench.report import figure
from tests.bench.scenario import CORES, Row, Settings, note, pinned_to, scenario
from tests.support import oracle, zoo
from tests.support.client import Arrays, ServerError, encode_v2
from tests.support.daemon import Daemon, StartError


@dataclass(frozen=True)
class Workload:
    label: str
    model: str  # in the zoo
    goal: float | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # for zoo.feeds
    binary: bool = False
    empty: bool = False  # ask only whether the server lives, which times HTTP alone
    connections: int = 64
    options: Sequence[str] = ()  # of tensord serve
    tolerance: float = oracle.TOLERANCE
    # For where tensord is asked in another way than its peers: sets up the daemon and gives the requests to send.
    prepare: Callable[[Daemon, Arrays], list[bytes]] | None = None


class Choice(NamedTuple):
    """One way to run a peer."""

    server: str
    workers: int
    threads: int

    def __str__(self) -> str:
        return self.server + (f", {self.workers} workers" if self.workers > 1 else "")


def add(name: str, workload: Workload) -> None:
    @scenario(f"served/{name}")
    def measure(settings: Settings) -> Iterator[Row]:
        contest = Contest(workload, settings)
        row, trials = contest.run([Choice(server, 1, 1) for server in (BASELINE, *settings.peers)], pinned=True)
        yield row
        if settings.peers:
            yield Row("The peers on one core, requests/s", workload.label, {str(c): r for c, r in trials.items()})
        if settings.quick or len(CORES) == 1:
            return
        # More cores cannot make up for a gap that is wider than their number.
        rivals = [choice.server for choice, rate in trials.items() if rate * len(CORES) > max(trials.values())]
        choices = [Choice(server, 1, len(CORES)) for server in rivals]
        yield contest.run([*choices, Choice(BASELINE, len(CORES), 1)], pinned=False)[0]


class Contest:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.workload, self.settings = workload, settings
        self.path, self.feeds = zoo.path(workload.model), zoo.feeds(workload.model, **workload.sizes)
        self.expected = oracle.run_reference(self.path, self.feeds)
        self.requests = [http_request(f"/v2/models/{workload.model}/infer", *encode_v2(self.feeds, workload.binary))]
        if workload.empty:
            self.requests = [http_request("/v2/health/live", method="GET")]

    def check_answer(self, server: Daemon | Peer) -> None:
        outputs = server.infer(self.workload.model, self.feeds, binary=self.workload.binary)
        server.close()
        for name, value in self.expected.items():
            oracle.assert_close(outputs[name].reshape(value.shape), value, self.workload.tolerance, name)

    def load(self, server: Daemon | Peer, requests: list[bytes], seconds: float, pinned: bool) -> Load:
        prefix = pinned_to(CORES[-1:]) if pinned else []
        return run_load(server.port, server.process.pid, requests, self.workload.connections, seconds, prefix)

    def try_peer(self, choice: Choice, pinned: bool, stack: contextlib.ExitStack) -> tuple[Peer, float] | None:
        """A short round warms the peer up, and gives the rate by which the best one is picked."""
        try:
            peer = stack.enter_context(Peer(self.path, *choice, prefix=pinned_to(CORES[:1]) if pinned else []))
            self.check_answer(peer)
            return peer, self.load(peer, self.requests, 1, pinned).rate
        except (StartError, ServerError, ValueError, KeyError) as error:
            if choice.server == BASELINE:
                raise
            note(f"  {choice} cannot serve this: {str(error).strip().splitlines()[-1][:100]}")
            return None

    def run(self, choices: list[Choice], pinned: bool) -> tuple[Row, dict[Choice, float]]:
        """tensord takes turns with the best of the peers. Also gives the rate of each peer's trial."""
        workload, seconds = self.workload, self.settings.seconds
        with contextlib.ExitStack() as stack:
            tried = {choice: trial for choice in choices if (trial := self.try_peer(choice, pinned, stack))}
            rates = {choice: rate for choice, (_, rate) in tried.items()}
            # The baseline stays in even if it lost, so that one disturbed trial cannot leave only a weak peer.
            ranked = sorted(rates, key=rates.__getitem__, reverse=True)
            finalists = {ranked[0], next(choice for choice in ranked if choice.server == BASELINE)}
            for choice in tried.keys() - finalists:
                tried[choice][0].stop()

            prefix = pinned_to(CORES[:1]) if pinned else []
            ours = stack.enter_context(Daemon(self.path, *workload.options, prefix=prefix))
            requests = workload.prepare(ours, self.feeds) if workload.prepare else self.requests
            if not workload.prepare:
                self.check_answer(ours)
            our_loads, their_loads = [], []
            for _ in range(self.settings.rounds):
                our_loads.append(self.load(ours, requests, seconds, pinned))
                for choice in finalists:
                    their_loads.append((self.load(tried[choice][0], self.requests, seconds, pinned), choice))
        mine = max(our_loads, key=lambda load: load.rate)
        theirs, best = max(their_loads, key=lambda pair: pair[0].rate)
        return _row(workload, pinned, mine, theirs, str(best)), rates


def _row(workload: Workload, pinned: bool, mine: Load, theirs: Load, best_peer: str) -> Row:
    cells: dict[str, str | float] = {"tensord, requests/s": mine.rate, "Peer": theirs.rate, "Best peer": best_peer}
    columns = {"p50, ms": "p50_ms", "p99, ms": "p99_ms", "CPU, ms/request": "cpu_ms", "Memory, MB": "megabytes"}
    for column, measure in columns.items():
        cells[column] = f"{figure(getattr(mine, measure))} / {figure(getattr(theirs, measure))}"
    table = "Served, on one core" if pinned else "Served, unpinned"
    return Row(table, workload.label, cells, mine.rate / theirs.rate, workload.goal)
