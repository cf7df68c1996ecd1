"""The calls that differentiate and train, with NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tests.support.client import Arrays, Client, from_native, scope_header, to_native
from tests.support.scopes import Scope


def _body(feeds: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"feeds": {name: to_native(value) for name, value in feeds.items()}} | {
        key: to_native(value) for key, value in fields.items()
    }


def gradients(client: Client, model: str, feeds: Mapping[str, Any], scope: str | None = None, **fields: Any) -> Arrays:
    reply = client.call("POST", f"/api/v1/models/{model}/gradients", _body(feeds, fields), scope_header(scope))
    return {name: from_native(tensor) for name, tensor in reply["gradients"].items()}


def train(client: Client, model: str, scope: str | None, feeds: Mapping[str, Any], loss: Any, **fields: Any) -> Any:
    body = _body(feeds, {"loss": loss, **fields})
    return client.call("POST", f"/api/v1/models/{model}/train", body, scope_header(scope))


def labelled(kind: str, labels: Any, **fields: Any) -> dict[str, Any]:
    return {"kind": kind, "labels": np.asarray(labels).tolist(), **fields}


def new_scope(client: Client, **settings: Any) -> str:
    return client.call("POST", "/api/v1/scopes", settings)["id"]


def variable(client: Client, scope: str, name: str) -> np.ndarray:
    """`name` is "{model}/{name in the graph}"."""
    return Scope(client, scope).get(name)
