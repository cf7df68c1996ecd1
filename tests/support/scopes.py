"""A client's handle on one scope, and small stateful models."""

import json
import re
from typing import Any
from urllib.parse import quote

import numpy as np

from tests.support.client import Arrays, Client, Headers, Reply, from_native, scope_header, to_native

# Adds `step` to `count`, and takes it from `mirror`: a half-applied run would leave their sum off zero.
COUNTER = {
    "nodes": [
        {"name": "step", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "count", "op": "Variable", "dtype": "int64", "initializer": 0},
        {"name": "mirror", "op": "Variable", "dtype": "int64", "initializer": 0},
        {"name": "up", "op": "AssignAdd", "inputs": ["count", "step"]},
        {"name": "down", "op": "AssignSub", "inputs": ["mirror", "step"]},
    ],
    "outputs": ["up", "down"],
}


class Scope:
    """The calls raise ServerError, but for `request` and `try_add`."""

    def __init__(self, client: Client, scope_id: str) -> None:
        self.client, self.id = client, scope_id
        self.path = "/api/v1/scopes/" + quote(scope_id, safe="")

    def request(self, method: str, path: str = "", body: Any = None, headers: Headers = None) -> Reply:
        return self.client.request(method, self.path + path, body, headers)

    def create(self, **settings: Any) -> "Scope":
        self.request("PUT", "", settings).ok()
        return self

    def child(self, scope_id: str, **settings: Any) -> "Scope":
        return Scope(self.client, scope_id).create(parent=self.id, **settings)

    def describe(self) -> Any:
        return self.request("GET").ok().json()

    def exists(self) -> bool:
        reply = self.request("GET")
        return reply.status != 404 and bool(reply.ok())

    def post(self, action: str, **body: Any) -> Any:
        return self.request("POST", "/" + action, body).ok().json()

    def delete(self, path: str = "") -> None:
        self.request("DELETE", path).ok()

    def put(self, name: str, value: Any) -> None:
        self.request("PUT", "/variables/" + quote(name), json.dumps(to_native(value))).ok()

    def find(self, name: str) -> tuple[np.ndarray, str | None]:
        """The value, and the scope that holds it."""
        tensor = self.request("GET", "/variables/" + quote(name)).ok().json()
        return from_native(tensor), tensor["scope"]

    def get(self, name: str) -> np.ndarray:
        return self.find(name)[0]

    def run(self, model: str, feeds: Any = None, fetches: list[str] | None = None, **fields: Any) -> Arrays:
        return self.client.run(model, feeds, fetches, scope=self.id, **fields)

    def try_add(self, step: int = 1, key: str | None = None, headers: Headers = None) -> Reply:
        """Runs COUNTER, served as "counter"."""
        fields = {**scope_header(self.id), **(headers or {}), **({"Idempotency-Key": key} if key else {})}
        return self.client.request("POST", "/api/v1/models/counter/run", {"feeds": {"step": step}}, fields)

    def add(self, step: int = 1, key: str | None = None) -> int:
        return self.try_add(step, key).ok().json()["outputs"]["up"]["data"]

    def count(self) -> int:
        """Reads both of the counter's variables in one run, and checks that they agree."""
        outputs = self.run("counter", fetches=["count", "mirror"])
        assert outputs["count"] == -outputs["mirror"], f"a run was half applied in {self.id}: {outputs}"
        return int(outputs["count"])


def metric(client: Client, name: str) -> float:
    found = re.search(rf"^{name} (\S+)$", client.request("GET", "/metrics").ok().body.decode(), re.MULTILINE)
    assert found, f"there is no metric {name}"
    return float(found[1])
