"""Options, signals, logs and metrics."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.support.daemon import tensord, wait_until
from tests.support.paths import BINARY, ROOT
from tests.support.scopes import metric
from tests.support.serving import FOR_EVER, Wire, adder, request_bytes, spin_request, write_model

AWKWARD = 'a "b" \\n {c=d} é'


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ("serve --prot 1", {}, "no option --prot; did you mean --port"),
        ("serve --port", {}, "--port needs a value"),
        ("serve --port=70000", {}, "--port is '70000'"),
        ("serve --max-body 5X", {}, "a size such as"),
        ("serve --timeout -1", {}, "a time such as"),
        ("serve", {"TENSORD_THREADS": "0"}, "TENSORD_THREADS is '0'"),
        ("serve", {"TENSORD_LOG_FORMAT": "xml"}, "text|json"),
        ("serve", {"TENSORD_API_KEY": "short"}, "at least 8"),
        ("serve no-such-file.onnx", {}, "no-such-file.onnx"),
        ("serv", {}, "did you mean 'serve'"),
    ],
)
def test_a_wrong_command_is_explained(tmp_path, arguments, env, words):
    result = tensord(*arguments.split(), env={"XDG_DATA_HOME": str(tmp_path), **env})
    assert result.returncode > 0
    assert words in result.stderr


def test_the_docs_list_every_option():
    options = set(re.findall(r"^  (--[a-z-]+)", tensord("serve", "--help").stdout, re.MULTILINE))
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    documented = set(re.findall(r"--[a-z-]+", docs.replace("_", "-")))
    assert len(options) > 30
    assert options - documented == set()


def test_options_beat_variables_and_affinity_sizes_the_pool(serve):
    env = {"TENSORD_THREADS": "3", "TENSORD_LOG_FORMAT": "JSON", "TENSORD_MAX_BODY": "1.5 KiB"}
    daemon = serve("--threads=5", env=env)
    assert json.loads(daemon.log.splitlines()[0])["threads"] == "5"
    assert "limit of 1536" in daemon.request("POST", "/v2/models/m/infer", bytes(1537)).json()["error"]
    assert "threads=1 " in serve(prefix=["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]).log


def test_a_port_in_use_is_not_shared(server, tmp_path):
    result = tensord("serve", "--port", server.port, "--data", tmp_path)
    assert result.returncode == 1
    assert f"127.0.0.1:{server.port}: address already in use" in result.stderr


def test_a_drain_finishes_what_has_begun(start):
    daemon, request = start("--drain-delay", "1h", "--drain-timeout", "1h"), spin_request(7)
    with Wire(daemon.port, spin_request(FOR_EVER)) as endless, Wire(daemon.port) as idle:
        with Wire(daemon.port, request[:-1]) as unfinished:
            wait_until(lambda: metric(daemon, "tensord_requests_in_flight") == 1, "the run to start")
            daemon.process.send_signal(signal.SIGTERM)
            wait_until(lambda: daemon.client().request("GET", "/v2/health/ready").status == 503, "the delay")
            assert daemon.client().run("add", {"x": [[1, 2]]})["y"].tolist() == [[2, 3]]
            assert daemon.request("GET", "/v2/models/absent").status == 404

            daemon.process.send_signal(signal.SIGTERM)
            assert idle.has_ended()
            with pytest.raises(ConnectionRefusedError):
                Wire(daemon.port)
            unfinished.send(request[-1:])
            reply = unfinished.reply()
            assert (reply.json()["outputs"]["count"]["data"], reply.headers["Connection"]) == (7, "close")

        daemon.process.send_signal(signal.SIGINT)
        assert endless.reply().status == 504
    assert daemon.process.wait(60) == 0


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_clients_text_stays_text_in_logs_and_headers(start, form):
    daemon = start("--log-requests", "--log-format", form)
    forged = "x%0Atime=0%20level=error%20message=%22forged%22%1B"
    assert daemon.request("GET", f"/v2/models/{forged}", headers={"X-Request-Id": 'mine"1'}).status == 404
    with Wire(daemon.port, request_bytes("GET", "/v2", b"", "X-Request-Id: a b\tc")) as wire:
        made_up = wire.reply().headers["X-Request-Id"]
    assert re.fullmatch("[0-9a-f]{16}", made_up)

    def parse(line):
        pairs = re.findall(r'(\w+)=("(?:\\.|[^"\\])*"|\S*)', line)
        return json.loads(line) if form == "json" else {k: json.loads(v) if v[0] == '"' else v for k, v in pairs}

    entries = {entry.get("request_id"): entry for entry in map(parse, daemon.log.splitlines())}
    assert entries['mine"1']["model"] == 'x\ntime=0 level=error message="forged"\x1b'
    assert (entries['mine"1']["status"], entries[made_up]["status"]) == ("404", "200")
    assert "\x1b" not in daemon.log


@pytest.fixture
def scraped(start):
    daemon = start()
    daemon.upload(AWKWARD, adder(1))
    for rows in (1, 4):
        daemon.infer(AWKWARD, {"x": np.ones((rows, 2), np.float32)})
    daemon.request("POST", "/v2/models/add/infer", "{")
    return daemon.request("GET", "/metrics").ok().body.decode()


def test_metrics_count_what_happened(scraped):
    samples = dict(line.rsplit(" ", 1) for line in scraped.splitlines() if not line.startswith("#"))
    labels = f'model={json.dumps(AWKWARD, ensure_ascii=False)},version="1"'
    buckets = [
        int(n) for name, n in samples.items() if name.startswith(f"tensord_request_duration_seconds_bucket{{{labels}")
    ]
    assert buckets == sorted(buckets) and buckets[-1] == 2
    assert samples[f"nv_inference_request_success{{{labels}}}"] == samples[f"tensord_batch_size_sum{{{labels}}}"] == "2"
    assert samples['nv_inference_request_failure{model="add",version="1"}'] == "1"
    assert samples['tensord_http_responses_total{code="400"}'] == "1"


@pytest.mark.full
def test_prometheus_reads_the_metrics(scraped):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    result = subprocess.run(["promtool", "check", "metrics"], input=scraped, capture_output=True, text=True)
    # Triton's names are kept as they are, though they break Prometheus' conventions.
    assert [line for line in result.stderr.splitlines() if not line.startswith("nv_")] == []


@pytest.mark.full
def test_every_float32_is_written_and_read_exactly():
    command = [BINARY.with_name("unit_tests"), "--filter", "numbers/floats_are_*"]
    result = subprocess.run(command, env=os.environ | {"TENSORD_EVERY_FLOAT": "1"}, capture_output=True, text=True)
    assert "Tested: 1 | Passing: 1" in result.stderr


def test_a_state_that_no_model_has_stops_a_start_by_tf_servings_flags(tmp_path):
    folder = write_model(tmp_path / "add", {1: adder(1)})
    result = tensord("serve", f"--model_base_path={folder}", "--port=0", "--data", tmp_path / "data", "--state=h=y")
    assert result.returncode == 1 and "no model has an input 'h'" in result.stderr
    assert f"store={tmp_path}/data" in result.stderr.replace('"', "")
