"""Requests a second over HTTP, beside the best peer: first with the server on one core, then with nothing pinned."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tests.bench.load import Load, http_request, run_load
from tests.bench.peer import BASELINE, Peer
from tests.bench.report import figure
from tests.bench.scenario import CORES, Row, Settings, note, pinned_to, scenario
from tests.support import oracle, zoo
from tests.support.client import Arrays, ServerError, encode_v2
from tests.support.daemon import Daemon


@dataclass(frozen=True)
class Workload:
    label: str
    model: str  # in the zoo
    goal: float | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # for zoo.feeds
    binary: bool = False
    connections: int = 64
    options: Sequence[str] = ()  # of tensord serve
    tolerance: float = oracle.TOLERANCE
    # For where tensord is asked in another way than its peers: sets up the daemon and gives the requests to send.
    prepare: Callable[[Daemon, Arrays], list[bytes]] | None = None


def add(name: str, workload: Workload) -> None:
    @scenario(f"served/{name}")
    def measure(settings: Settings) -> Iterator[Row]:
        yield _compare(workload, settings, pinned=True)
        if not settings.quick:
            yield _compare(workload, settings, pinned=False)


def _check_answer(server: Daemon | Peer, workload: Workload, feeds: Arrays, expected: Arrays) -> None:
    outputs = server.infer(workload.model, feeds, binary=workload.binary)
    server.close()
    for name, value in expected.items():
        oracle.assert_close(outputs[name].reshape(value.shape), value, workload.tolerance, name)


def _peer_settings(settings: Settings, cores: int) -> dict[str, tuple[str, int, int]]:
    """(server, workers, threads) by label. With several cores, a peer gets whichever use of them suits it."""
    choices = {server: (server, 1, cores) for server in (BASELINE, *settings.peers)}
    if cores > 1:
        choices[f"{BASELINE}, {cores} workers"] = (BASELINE, cores, 1)
    return choices


def _compare(workload: Workload, settings: Settings, pinned: bool) -> Row:
    path, feeds = zoo.path(workload.model), zoo.feeds(workload.model, **workload.sizes)
    expected = oracle.run_reference(path, feeds)
    requests = [http_request(f"/v2/models/{workload.model}/infer", *encode_v2(feeds, workload.binary))]
    server_prefix, wrk_prefix = (pinned_to(CORES[:1]), pinned_to(CORES[-1:])) if pinned else ([], [])

    def load(server: Daemon | Peer, sent: list[bytes], seconds: float) -> Load:
        return run_load(server.port, server.process.pid, sent, workload.connections, seconds, wrk_prefix)

    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(Daemon(path, *workload.options, prefix=server_prefix))
        our_requests = workload.prepare(ours, feeds) if workload.prepare else requests
        if not workload.prepare:
            _check_answer(ours, workload, feeds, expected)
        load(ours, our_requests, 1)

        # A short round warms each peer up, and picks the one that is then timed in turns with tensord.
        peers, trial_rates = {}, {}
        for label, choice in _peer_settings(settings, 1 if pinned else len(CORES)).items():
            peers[label] = stack.enter_context(Peer(path, *choice, prefix=server_prefix))
            try:
                _check_answer(peers[label], workload, feeds, expected)
            except (ServerError, ValueError, KeyError) as error:
                note(f"  {label} cannot answer this request: {str(error)[:100]}")
                continue
            trial_rates[label] = load(peers[label], requests, 1).rate
        note("  trials: " + ", ".join(f"{label} {rate:,.0f}/s" for label, rate in trial_rates.items()))
        best_peer = max(trial_rates, key=trial_rates.__getitem__)

        rounds = [
            (load(ours, our_requests, settings.seconds), load(peers[best_peer], requests, settings.seconds))
            for _ in range(settings.rounds)
        ]
    mine, theirs = (max(loads, key=lambda result: result.rate) for loads in zip(*rounds, strict=True))
    return _row(workload, pinned, mine, theirs, best_peer)


def _row(workload: Workload, pinned: bool, mine: Load, theirs: Load, best_peer: str) -> Row:
    cells: dict[str, str | float] = {"tensord, requests/s": mine.rate, "Peer": theirs.rate, "Best peer": best_peer}
    columns = {"p50, ms": "p50_ms", "p99, ms": "p99_ms", "CPU, ms/request": "cpu_ms", "Memory, MB": "megabytes"}
    for column, measure in columns.items():
        cells[column] = f"{figure(getattr(mine, measure))} / {figure(getattr(theirs, measure))}"
    table = "Served, on one core" if pinned else "Served, unpinned"
    return Row(table, workload.label, cells, mine.rate / theirs.rate, workload.goal)
