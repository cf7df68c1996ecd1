"""Streams a recording to Silero VAD as one call, and prints when there is speech. See docs/streaming.md.

    python examples/voice/listen.py localhost:8000 call.wav

It needs only NumPy.
"""

import contextlib
import http.client
import itertools
import json
import sys
import time
import uuid
import wave
from collections.abc import Iterator

import numpy as np

RATE, CHUNK, CONTEXT = 16000, 512, 64
PATIENCE_SECONDS = 60
# A request is this JSON, and then the samples as float32.
AUDIO = {"name": "input", "shape": [1, CONTEXT + CHUNK], "parameters": {"binary_data_size": 4 * (CONTEXT + CHUNK)}}
HEAD = json.dumps({"inputs": [AUDIO, {"name": "sr", "data": [RATE]}]}).encode()


def send(server: http.client.HTTPConnection, method: str, path: str, body: bytes, headers: dict[str, str]) -> bytes:
    """Tries until the daemon answers, so that a call outlasts a restart."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            server.request(method, path, body, headers)
            reply = server.getresponse()
            text = reply.read()
        except (OSError, http.client.HTTPException):
            server.close()
        else:
            if reply.status == 200 or (method, reply.status) == ("DELETE", 404):
                return text
            if reply.status not in (429, 503):
                raise RuntimeError(text.decode())
        time.sleep(0.1)
    raise TimeoutError(f"{server.host}:{server.port} did not take {method} {path} in {PATIENCE_SECONDS} s")


def listen(address: str, samples: np.ndarray) -> Iterator[float]:
    """The probability of speech in each chunk. Samples run from -1 to 1."""
    call, padded = str(uuid.uuid4()), np.pad(samples, (CONTEXT, 0)).astype("<f4")
    headers = {"X-Scope": call, "Inference-Header-Content-Length": str(len(HEAD))}
    with contextlib.closing(http.client.HTTPConnection(address)) as server:
        # The expiry clears up after a client that dies.
        send(server, "PUT", f"/api/v1/scopes/{call}", b'{"ttl_seconds": 86400}', {})
        for start in range(0, len(samples) - CHUNK + 1, CHUNK):
            body = HEAD + padded[start : start + CONTEXT + CHUNK].tobytes()
            # With the key, a chunk that is sent twice moves the state once.
            reply = send(server, "POST", "/v2/models/silero_vad/infer", body, headers | {"Idempotency-Key": str(start)})
            yield json.loads(reply)["outputs"][0]["data"][0]
        send(server, "DELETE", f"/api/v1/scopes/{call}", b"", {})


def main(address: str, path: str) -> None:
    with wave.open(path) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            sys.exit(f"{path} must have one channel of 16-bit samples, at {RATE} a second")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    end = 0.0
    for speaking, chunks in itertools.groupby(listen(address, samples), lambda probability: probability > 0.5):
        start, end = end, end + len(list(chunks)) * CHUNK / RATE
        if speaking:
            print(f"speech from {start:.2f} to {end:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
