"""The chart, the ServingRuntime, the compose file, the unit and the man page, each before the program that reads it.

Kubernetes's programs and docker-compose are not in Debian. conda-forge has them, as kubernetes-helm, kubernetes-server,
kubernetes-client, etcd and docker-compose; a test is skipped if one that it needs is not on PATH.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess

import pytest
import yaml

from tests.support.daemon import free_port, tensord, wait_until
from tests.support.paths import BINARY, ROOT
from tests.support.programs import output_of

pytestmark = pytest.mark.full

CHART = ROOT / "deploy/helm"
CLUSTER = "store.existingSecret=pg,autoscaling.enabled=true,models.persistentVolumeClaim.claimName=models"
INGRESS = "ingress.enabled=true,ingress.host=models.example.com,ingress.tlsSecret=tls"


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not on PATH: {', '.join(missing)}")


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Of an API server with no nodes, whose default namespace enforces restricted Pod Security."""
    require("helm", "kubectl", "kube-apiserver", "etcd")
    folder, port, token = tmp_path_factory.mktemp("kube"), free_port(), secrets.token_hex()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    output_of("openssl", "genrsa", "-out", folder / "key")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    commands = [
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --cert-dir=. --token-auth-file=tokens --endpoint-reconciler-type=none "
        "--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test "
        "--service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount",
    ]
    with contextlib.ExitStack() as stack, (folder / "log").open("w") as log:
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
        option = f"--kubeconfig={folder}/config"
        label = ["kubectl", option, "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]
        wait_until(lambda: subprocess.run(label, capture_output=True).returncode == 0, "the API server", 300)
        yield option


def admit(kubeconfig, *objects):
    command = ["kubectl", kubeconfig, "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-"]
    output_of(*command, input=yaml.safe_dump_all(objects))


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tensord"}, "spec": spec}


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ("replicas=1", {"PersistentVolumeClaim", "Secret"}),
        (
            f"{CLUSTER},{INGRESS},access.existingSecret=keys",
            {"HorizontalPodAutoscaler", "PodDisruptionBudget", "Ingress"},
        ),
    ],
    ids=["single", "cluster"],
)
def test_the_api_server_admits_the_chart(kubeconfig, values, kinds):
    output_of("helm", "lint", "--strict", CHART, "--set", values)
    objects = {item["kind"]: item for item in yaml.safe_load_all(output_of("helm", "template", CHART, "--set", values))}
    assert objects.keys() == kinds | {"Deployment", "Service"}
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    admit(kubeconfig, *objects.values(), pod(spec))
    assert tensord(*spec["containers"][0]["args"], "--help").returncode == 0
    with pytest.raises(AssertionError, match="PodSecurity"):
        admit(kubeconfig, pod(spec | {"securityContext": {}}))


def test_an_upgrade_keeps_the_key_and_replicas_need_postgresql(kubeconfig):
    install = ["helm", kubeconfig, "upgrade", "--install", "tensord", CHART]
    keys = set()
    for _ in range(2):
        output_of(*install)
        keys.add(output_of("kubectl", kubeconfig, "get", "secret", "tensord", "-o=jsonpath={.data.keys}"))
    assert len(keys) == 1
    with pytest.raises(AssertionError, match="through PostgreSQL"):
        output_of(*install, "--set", "replicas=2")


def test_the_serving_runtimes_container_is_admitted_and_serves(kubeconfig, serve, tmp_path):
    spec = yaml.safe_load((ROOT / "deploy/kserve.yaml").read_text())["spec"]
    admit(kubeconfig, pod({"containers": spec["containers"], "volumes": spec["volumes"]}))
    shutil.copy(ROOT / "examples/iris.onnx", tmp_path / "model.onnx")
    arguments = [word for word in spec["containers"][0]["args"][1:] if not word.startswith("--port")]
    daemon = serve(*(word.replace("/mnt/models", str(tmp_path)).replace("{{.Name}}", "flowers") for word in arguments))
    assert daemon.run("flowers", {"measurements": [[5.1, 3.5, 1.4, 0.2]]})["species"] == ["setosa"]


def test_the_compose_file_is_valid_and_mounts_what_exists():
    require("docker-compose")
    environment = {**os.environ, "TENSORD_API_KEY": "key", "POSTGRES_PASSWORD": "password"}
    config = output_of("docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format=json", env=environment)
    mounts = [volume for service in json.loads(config)["services"].values() for volume in service["volumes"]]
    assert {os.path.exists(mount["source"]) for mount in mounts if mount["type"] == "bind"} == {True}


def test_the_unit_is_hardened():
    output_of("systemd-analyze", "security", "--offline=yes", "--threshold=20", ROOT / "deploy/linux/tensord.service")


def test_the_man_page_is_clean_and_has_every_option():
    page = output_of(ROOT / "deploy/linux/man.sh", BINARY)
    assert output_of("mandoc", "-Tlint", "-Wwarning", input=page) == ""
    for command in ("serve", "run", "inspect", "bench"):
        for option in re.findall(r"^  (--\S+)", tensord(command, "--help").stdout, re.MULTILINE):
            assert "\\fB" + option.replace("-", "\\-") in page
