"""api/openapi.yaml against the route table, and against the server."""

import re
import sys

import pytest
import yaml

from tests.support.daemon import tensord
from tests.support.paths import ROOT
from tests.support.programs import output_of

FILE = ROOT / "api/openapi.yaml"
DESCRIPTION = yaml.load(FILE.read_text(), yaml.CSafeLoader)
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in DESCRIPTION["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def spellings(pattern):
    """With each optional part left out and put in."""
    if optional := re.search(r"\[([^]]*)\]", pattern):
        for choice in ("", optional[1]):
            yield from spellings(pattern[: optional.start()] + choice + pattern[optional.end() :])
    else:
        yield pattern.replace("...}", "}")


def routes():
    """Whether each (method, path) of the table is open to all."""
    table = output_of("cc", "-E", "-P", "-", input=re.sub("#include.*", "", (ROOT / "api/routes.c").read_text()))
    return {
        (method, path): role == "NONE"
        for method, literals, role in re.findall(r'\{TD_(\w+), *((?:"[^"]*" *)+), *TD_ROLE_(\w+)', table)
        for path in spellings(re.sub('[" ]', "", literals))
    }


def test_it_describes_exactly_the_routes():
    assert {key: operation.get("security") == [] for key, operation in OPERATIONS.items()} == routes()


def test_no_path_is_described_twice():
    assert re.findall(r"^  (/\S*):(?: |$)", FILE.read_text(), re.MULTILINE) == list(DESCRIPTION["paths"])


def test_it_is_served_with_the_programs_version(daemon):
    assert daemon.request("GET", "/openapi.yaml").body == FILE.read_bytes()
    chart = yaml.safe_load((ROOT / "deploy/helm/Chart.yaml").read_text())
    assert tensord("--version").stdout.split()[1] == DESCRIPTION["info"]["version"] == chart["appVersion"]


@pytest.mark.full
def test_it_is_valid_openapi():
    from openapi_spec_validator import validate

    validate(DESCRIPTION)


@pytest.mark.full
def test_its_examples_succeed_with_the_replies_that_it_describes(serve):
    from jsonschema import Draft202012Validator

    daemon = serve(ROOT / "examples")
    daemon.call("PUT", "/api/v1/scopes/acme")
    examples = {"model": "iris", "version": 1, "scope": "acme", "name": "iris/output.bias", "file": "main.js"}
    examples["id"] = daemon.call("POST", "/api/v1/models/iris/partial-runs", None, {"X-Scope": "acme"})["id"]
    for (method, path), operation in OPERATIONS.items():
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
        if (body is None and method != "GET") or "{label}" in path:
            continue
        uploads = (method, path) == ("PUT", "/api/v1/models/{model}")
        target = path.format_map(examples | {"model": "new"} if uploads else examples)
        reply = daemon.request(method, target, body, {"X-Scope": "acme"})
        assert reply.status == 200, (method, path, reply.body)
        if reply.headers["Content-Type"] == "application/json":
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            Draft202012Validator(schema | {"components": DESCRIPTION["components"]}).validate(reply.json())


# With these held fixed, generated bodies get past the look-ups. 504 is the answer to a tiny "timeout".
SCHEMATHESIS = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "504"]
[parameters]
"path.model" = "iris"
"path.scope" = "acme"
"header.X-Scope" = "acme"
"""
DESTRUCTIVE = r"^(PUT /api/v1/models|DELETE /api/v1/scopes/.scope.$|.*/(load|unload|expire)$)"


@pytest.mark.full
@pytest.mark.parametrize(
    "choice",
    [f"--exclude-name-regex={DESTRUCTIVE}|/versions/|/labels/", f"--include-name-regex={DESTRUCTIVE}"],
    ids=["harmless", "destructive"],
)
def test_generated_requests_get_the_replies_that_it_describes(serve, tmp_path, choice):
    daemon = serve(ROOT / "examples", "--timeout", "2s")
    daemon.call("PUT", "/api/v1/scopes/acme")
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run", FILE]
    command += [f"--url={daemon.url}", f"--checks={checks}", "--seed=1", "--max-examples=30", "--warnings=off"]
    command += ["--phases=examples,coverage,fuzzing", "--suppress-health-check=all"]
    print(output_of(*command, choice, cwd=tmp_path))
