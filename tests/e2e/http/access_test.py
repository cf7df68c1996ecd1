"""Keys, roles, tenants, TLS, and what a daemon with no keys lets in."""

import http.client
import os
import re
import socket
import ssl
import subprocess

import numpy as np
import pytest

from tests.support.client import Client, ServerError, encode_v2
from tests.support.daemon import Daemon, free_port, tensord, wait_until
from tests.support.paths import BINARY, ROOT
from tests.support.scopes import COUNTER, Scope
from tests.support.serving import adder

KEYS = "\ufeff# key tenant role\rrunner-key acme run\r\n\r\nwriter-key\tacme  write # note\r\n"
KEYS += "stranger-key zeta WRITE\r\nplain-key"
ADMIN = {"Authorization": "Bearer admin-key"}
RUN = ("POST", "/api/v1/models/add/run", {"feeds": {"x": [[1, 2]]}})


def holder(daemon, key):
    return daemon.client({"X-API-Key": key})


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_text(KEYS)
    options = ["--keys", file, "--poll", "10ms", "--log-level", "debug"]
    with Daemon(*options, env={"TENSORD_API_KEY": "admin-key\n"}) as daemon:
        daemon.client(ADMIN).upload("add", adder(1))
        daemon.client(ADMIN).upload("counter", COUNTER)
        daemon.keys = file
        yield daemon
        assert not re.search(r"(runner|writer|stranger|plain|admin|wrong|fresh)-key", daemon.log)


def test_every_route_but_a_few_needs_a_key(locked):
    table = (ROOT / "api/routes.c").read_text()
    prefixes = dict(re.findall(r'#define (\w+) "(.*)"', table))
    open_paths = set()
    for method, prefix, rest in re.findall(r'\{TD_(GET|POST|PUT|DELETE),\s+([A-Z0-9_]*) ?(?:"(.*?)")?,', table):
        path = re.sub(r"\[.*?\]", "", prefixes.get(prefix, "") + rest)
        reply = locked.request(method, re.sub(r"\{.*?\}", "1", path))
        if (reply.status, reply.headers["WWW-Authenticate"]) != (401, "Bearer"):
            open_paths.add(path)
    assert open_paths == {"/", "/console/{file}", "/openapi.yaml", "/v2", "/v2/health/live", "/v2/health/ready"}


def test_a_role_allows_its_own_calls_and_the_lesser_ones(locked):
    calls = [RUN, ("POST", "/api/v1/scopes"), ("POST", "/v2/repository/models/add/load")]
    expected = {
        "wrong-key": [401] * 3,
        "plain-key": [200, 403, 403],
        "writer-key": [200, 200, 403],
        "admin-key": [200, 200, 200],
    }
    assert {key: [holder(locked, key).request(*call).status for call in calls] for key in expected} == expected
    assert locked.request(*RUN, {"authorization": "bearer  runner-key", "Origin": "https://app.test"}).status == 200


def test_tenants_share_no_scope_sequence_partial_run_or_reply(locked):
    acme, zeta = holder(locked, "writer-key"), holder(locked, "stranger-key")
    ours, theirs = Scope(acme, "same").create(), Scope(zeta, "same")
    assert ours.add(5, key="once") == 5
    assert (theirs.try_add().status, theirs.exists()) == (404, False)
    with pytest.raises(ServerError, match=r"^404"):
        theirs.child("heir")
    assert theirs.create().add(1, key="once") == 1
    assert Scope(holder(locked, "runner-key"), "same").add(1) == 6

    one = {"step": np.int64(1)}
    assert acme.infer("counter", one, sequence_id=9, sequence_start=True)["up"] == 1
    with pytest.raises(ServerError, match="START flag"):
        zeta.infer("counter", one, sequence_id=9)
    partial = "/api/v1/partial-runs/" + acme.call("POST", "/api/v1/models/add/partial-runs", {"fetches": ["y"]})["id"]
    assert zeta.request("DELETE", partial).status == 404
    acme.call("DELETE", partial)


def test_an_unknown_model_gets_the_nearest_name_on_every_protocol(locked):
    calls = ["GET /v2/models/countr", "POST /api/v1/models/Counter/run", "POST /v1/models/conter:predict"]
    calls += ["GET /v1/models/counters", "POST /v2/repository/models/countr/load", "DELETE /api/v1/models/countr"]
    for call in calls:
        with pytest.raises(ServerError, match=r"^404 [^?]*; did you mean 'counter'\?$"):
            locked.call(*call.split(), None, ADMIN)
    for path in ("/v2/models/counter/versions/9", "/v2/models/resnet"):
        assert b"did you mean" not in locked.request("GET", path, None, ADMIN).body


def test_keys_are_reloaded_and_a_bad_file_changes_nothing(locked):
    locked.keys.write_text("fresh-key acme sudo\n")
    wait_until(lambda: re.search(r"not reloaded.*line 1.*run, write or admin", locked.log), "the file to be refused")
    assert holder(locked, "fresh-key").request(*RUN).status == 401
    locked.keys.write_text("fresh-key\n")
    wait_until(lambda: holder(locked, "fresh-key").request(*RUN).status == 200, "the new key to work")
    assert holder(locked, "runner-key").request(*RUN).status == 401
    locked.keys.write_text(KEYS)
    wait_until(lambda: holder(locked, "runner-key").request(*RUN).status == 200, "the old keys to work")


def test_a_key_is_revoked_while_a_model_loads(serve, tmp_path):
    keys, model, pipe = tmp_path / "keys", tmp_path / "add.onnx", tmp_path / "pipe"
    keys.write_text(KEYS)
    model.write_bytes(adder(1).SerializeToString())
    runner = holder(serve(model, "--keys", keys, "--poll", "10ms"), "runner-key")
    os.mkfifo(pipe)
    pipe.replace(model)
    with model.open("wb"):  # the load has begun, and lasts until this is closed
        model.unlink()
        assert runner.request(*RUN).status == 200
        keys.write_text("fresh-key\n")
        wait_until(lambda: runner.request(*RUN).status == 401, "the key to be revoked")


def test_an_open_address_needs_a_key_or_a_decision(tmp_path):
    """It is refused before any socket is opened."""
    for options, env in ((["--host", "0.0.0.0"], {}), ([], {"TENSORD_HOST": "[::]", "TENSORD_API_KEY": ""})):
        result = tensord("serve", "--data", tmp_path, *options, env=env)
        assert result.returncode == 1
        assert "--keys" in result.stderr and "--allow-anonymous" in result.stderr


def test_anonymous_callers_may_only_infer_and_use_scopes_that_were_made_up_for_them(serve):
    daemon = serve("--allow-anonymous", "--log-requests", env={"TENSORD_API_KEY": "admin-key"})
    daemon.client(ADMIN).upload("add", adder(1))
    daemon.client(ADMIN).upload("counter", COUNTER)
    Scope(daemon.client(ADMIN), "named").create()
    assert daemon.request(*RUN, {"Host": "models.example.test"}).status == 200
    made = Scope(daemon, daemon.call("POST", "/api/v1/scopes")["id"])
    assert (made.add(), Scope(daemon, "named").exists()) == (1, False)
    refused = ["PUT /api/v1/scopes/mine", "GET /api/v1/scopes", "GET /api/v1/models", "POST /v2/repository/index"]
    refused += ["PUT /api/v1/models/add", "POST /v2/repository/models/add/unload", "GET /metrics"]
    refused += ["GET /v2/models/stats", "GET /api/v1/models/add/export"]
    assert {call: daemon.request(*call.split()).status for call in refused} == dict.fromkeys(refused, 401)
    assert made.request("POST", "/fork", {"id": "chosen"}).status in (401, 403)
    assert holder(daemon, "wrong-key").request(*RUN).status == 401
    assert daemon.request("GET", "/v2/models/countr").json()["error"].endswith("'countr' is not found")
    assert made.try_add(headers={"If-Match": '"99"'}).status == 412
    assert made.id not in daemon.log


def test_a_page_on_another_site_cannot_drive_a_daemon_with_no_keys(start):
    daemon = start("--allow-host", "models.internal", "--allow-host", "lab.internal:8000")
    own = f"127.0.0.1:{daemon.port}"
    allowed = [
        {},
        {"Origin": f"http://{own}"},
        {"Host": "localhost:1"},
        {"Host": "[::1]:1"},
        {"Host": "Models.Internal"},
        {"Host": "lab.internal:8000"},
    ]
    refused = [{"Origin": "https://evil.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    refused += [{"Host": "rebound.test"}, {"Host": "127.0.0.1.rebound.test", "Origin": "http://127.0.0.1.rebound.test"}]
    assert [daemon.request(*RUN, headers).status for headers in allowed + refused] == [200] * 6 + [403] * 5


def make_certificate(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", folder / "key", "-out", folder / "certificate"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "certificate")


def test_tls(tmp_path):
    trust, port = make_certificate(tmp_path), free_port()
    options = ["--tls-cert", tmp_path / "certificate", "--tls-key", tmp_path / "key", "--data", tmp_path / "data"]

    def connect(context):
        client = Client(port)
        client._connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=60)
        try:
            return client.request("GET", "/v2/health/ready").status == 200 and client
        except OSError:
            return None

    with subprocess.Popen([BINARY, "serve", "--port", str(port), "--poll", "10ms", *options]) as process:
        try:
            wait_until(lambda: connect(trust), "the daemon")
            client, x = connect(trust), np.arange(2_000_000, dtype=np.float32).reshape(-1, 2)
            client.upload("add", adder(1))
            np.testing.assert_array_equal(client.infer("add", {"x": x})["y"], x + 1)
            with pytest.raises((OSError, http.client.HTTPException)):
                Client(port).request("POST", "/v2/models/add/infer", *encode_v2({"x": x[:1]}))
            with trust.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1") as raw:
                raw.sendall(b"GET /v2 HTTP/1.1\r\n\r\nGET /v2 HTTP/1.0\r\n\r\n")
                assert raw.makefile("rb").read().count(b"200 OK") == 2
            renewed = make_certificate(tmp_path)
            wait_until(lambda: connect(renewed), "the new certificate")
            assert client.request(*RUN).status == 200
        finally:
            process.terminate()
    assert process.returncode == 0
    (tmp_path / "key").write_text("not a key")
    assert f"cannot use {tmp_path}/key" in tensord("serve", *options).stderr
