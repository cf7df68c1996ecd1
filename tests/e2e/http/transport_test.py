"""HTTP/1.1 as clients, proxies and people speak it."""

import itertools
import json
import random
import socket
import subprocess

import numpy as np
import pytest

from tests.support.client import decode_v2, encode_v2
from tests.support.serving import Wire, request_bytes, spin_request

RUN = "/api/v1/models/add/run"
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


def body_of(value):
    return json.dumps({"feeds": {"x": [[value, 0]]}}).encode()


def answer(reply):
    return reply.ok().json()["outputs"]["y"]["data"][0][0]


def chunked(body, rng, trailer=b""):
    head = f"POST {RUN} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    cuts = [0, *sorted(rng.sample(range(1, len(body)), 3)), len(body)]
    chunks = (b"%x;note=1\r\n%s\r\n" % (end - start, body[start:end]) for start, end in itertools.pairwise(cuts))
    return head + b"".join(chunks) + b"0\r\n" + trailer + b"\r\n"


def test_pipelined_requests_are_answered_in_order_however_they_are_cut(server):
    rng = random.Random(1)
    makers = [
        lambda n: request_bytes("POST", RUN, body_of(n)),
        lambda n: request_bytes("POST", RUN, body_of(n) + b" " * 70_000),
        lambda n: chunked(body_of(n), rng),
        lambda n: chunked(body_of(n) + b" " * 40_000, rng, b"X-Scope: a trailer counts for nothing\r\n"),
        lambda n: request_bytes("POST", "/nowhere", body_of(n)),
        lambda n: spin_request(2000),
    ]
    kinds = [rng.randrange(len(makers)) for _ in range(120)]
    stream = b"".join(makers[kind](n) for n, kind in enumerate(kinds))
    with Wire(server.port) as wire:
        while stream:
            size = rng.choice([1, 2, 7, 50, 3000, 100_000])
            wire.send(stream[:size])
            stream = stream[size:]
        for n, kind in enumerate(kinds):
            reply = wire.reply()
            assert reply.status == (404 if kind == 4 else 200)
            assert kind >= 4 or answer(reply) == n + 1


def test_a_client_that_expects_100_is_told_to_go_on_or_is_refused_at_once(server):
    head, body = request_bytes("POST", RUN, body_of(1), "Expect: 100-continue").split(b"\r\n\r\n")
    with Wire(server.port, head + b"\r\n\r\n") as wire:
        assert wire.reply().status == 100
        wire.send(body)
        assert answer(wire.reply()) == 2
        wire.send(head.replace(b"Length: ", b"Length: 9999999") + b"\r\n\r\n")
        refusal = wire.reply()
        assert (refusal.status, refusal.headers["Connection"]) == (413, "close")
        assert "--max-body" in refusal.json()["error"]
        assert wire.has_ended()


def test_a_client_that_sends_on_regardless_still_gets_its_refusal(server):
    assert server.client().request("POST", RUN, bytes(33 << 20)).status == 413
    with Wire(server.port, chunked(bytes(33 << 20), random.Random(0))) as wire:
        assert wire.reply().status == 413


@pytest.mark.parametrize(
    ("head", "connection"),
    [
        ("GET /v2/health/live HTTP/1.0", "close"),
        ("GET /v2/health/live HTTP/1.0\r\nConnection: keep-alive", "keep-alive"),
        ("GET /v2/health/live HTTP/1.1\r\nconnection: Close", "close"),
        ("GET http://localhost/v2/health/live/?probe=1 HTTP/1.1\r\nX-Empty:\r\nhost:  localhost ", None),
        ("\r\nGET /v2/health/live HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c", None),
    ],
)
def test_a_connection_lasts_as_the_request_asks(server, head, connection):
    with Wire(server.port, head.encode() + b"\r\n\r\n" + LIVE) as wire:
        reply = wire.reply()
        assert (reply.json(), reply.headers["Connection"]) == ({"live": True}, connection)
        assert wire.has_ended() if connection == "close" else wire.reply().status == 200


def test_head_has_a_length_and_no_body(server):
    with Wire(server.port, LIVE.replace(b"GET", b"HEAD") + LIVE) as wire:
        assert wire.reply(has_body=False).headers["Content-Length"] == str(len(wire.reply().body))


def test_a_client_that_has_closed_its_sending_side_is_answered(server):
    with Wire(server.port, LIVE + LIVE) as wire:
        wire.socket.shutdown(socket.SHUT_WR)
        assert [wire.reply().status, wire.reply().status, wire.has_ended()] == [200, 200, True]


POST = f"POST {RUN} HTTP/1.1\r\n"


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("hello\r\n", 400, "malformed HTTP"),
        ("\x16\x03\x01\x02\x00", 400, "plain HTTP"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n", 505, "HTTP/2"),
        ("GET /v2 HTTP/2.0\r\n", 505, "HTTP/1.1"),
        (POST + "Content-Length: 2\r\nContent-Length: 3\r\n", 400, "Content-Length"),
        (POST + "Content-Length: -1\r\n", 400, "Content-Length"),
        (POST + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n", 400, "Content-Length"),
        (POST + "Transfer-Encoding: gzip, chunked\r\n", 501, "gzip"),
        (POST + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "chunk"),
        (POST + "Transfer-Encoding: chunked\r\n\r\n1\r\nabc\r\n", 400, "chunk"),
        (POST + "Transfer-Encoding : chunked\r\n", 400, "header"),
        (POST + "X-Scope: a\r\nx-scope: b\r\n", 400, "X-Scope is given twice"),
        (POST + "A: b\r\n" * 129, 431, "128 headers"),
        (POST + "A: " + "b" * 66_000 + "\r\n", 431, "65536 bytes"),
        ("GET /" + "a" * 66_000 + " HTTP/1.1\r\n", 414, "65536 bytes"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else None,
)
def test_broken_framing_is_explained_and_ends_the_connection(server, text, status, words):
    with Wire(server.port, text.encode() + b"\r\n" + LIVE) as wire:
        reply = wire.reply()
        assert reply.status == status
        assert words in reply.json()["error"]
        assert wire.has_ended()


def test_a_wrong_path_or_method_is_explained(server):
    wrong_method = server.request("GET", "/v2/models/add/infer")
    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
    assert server.request("PATCH", "/v2").status == 405
    assert "/nowhere" in server.request("GET", "/nowhere").json()["error"]
    assert "stray '%'" in server.request("GET", "/v2/models/50%").json()["error"]


def test_large_replies_wait_for_a_reader_that_is_late(server):
    x = np.arange(3_000_000, dtype=np.float32).reshape(-1, 2)
    body, headers = encode_v2({"x": x})
    large = request_bytes("POST", "/v2/models/add/infer", body, *(f"{k}: {v}" for k, v in headers.items()))
    with Wire(server.port, large + LIVE) as wire:
        assert server.request("GET", "/v2/health/live").status == 200
        np.testing.assert_array_equal(decode_v2(wire.reply())["y"], x + 1)
        assert wire.reply().status == 200


def test_curl_and_wrk_work(server, tmp_path):
    (tmp_path / "body").write_bytes(body_of(4) + b" " * 2_000_000)
    for options in (["--http2"], ["--compressed", "-H", "Transfer-Encoding: chunked"]):
        command = ["curl", "-sS", "--fail", *options, "--data-binary", f"@{tmp_path}/body", server.url + RUN]
        assert json.loads(subprocess.check_output(command))["outputs"]["y"]["data"] == [[5, 1]]
    (tmp_path / "post.lua").write_text(
        f"wrk.method = 'POST'; wrk.body = '{body_of(1).decode()}'\n"
        "function delay() return 20 end\n"
        "function response(status, _, body) io.write(status, ' ', body, '\\n') end"
    )
    command = ["wrk", "-t1", "-c4", "-d1s", "--timeout=60s", "-s", tmp_path / "post.lua", server.url + RUN]
    replies = {line for line in subprocess.check_output(command, text=True).splitlines() if line[:3].isdigit()}
    assert replies == {'200 {"outputs":{"y":{"dtype":"float32","shape":[1,2],"data":[[2.0,1.0]]}}}'}
