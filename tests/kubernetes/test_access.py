"""Credentials and `bench doctor`, with real tokens and real RBAC."""

import base64
import datetime
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import google.auth
import google.auth.credentials
import pytest
import yaml
from kubernetes.config import incluster_config

from resources.clusters.kubernetes import credentials
from resources.clusters.kubernetes.health import NEEDED
from tests.kubernetes.cluster import KEY, cluster_folder, on_cpu
from tests.projects import strict_json

pytestmark = pytest.mark.kubernetes

RBAC = "apis/rbac.authorization.k8s.io/v1"


def token_for(namespace, rights):
    """Of a new service account with these rights and no others."""
    name = f"account-{len(namespace.api.items('api/v1/serviceaccounts'))}"
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs} for (group, resource), verbs in rights.items()
    ]
    namespace.create("api/v1/serviceaccounts", name, kind="ServiceAccount")
    namespace.create(f"{RBAC}/roles", name, kind="Role", rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace.name}]
    namespace.create(
        f"{RBAC}/rolebindings", name, kind="RoleBinding", roleRef={"kind": "Role", "name": name}, subjects=subjects
    )
    return namespace.api.call("POST", namespace.api.path("api/v1/serviceaccounts", name) + "/token", {"spec": {}})[
        "status"
    ]["token"]


def use_token(namespace, token, **settings):
    config = yaml.safe_load((cluster_folder() / "cluster/kubeconfig").read_text())
    config["users"][0]["user"], config["current-context"] = {"token": token}, "not-this-one"
    namespace.configure(kubeconfig=str(namespace.sandbox.write("kubeconfig", yaml.safe_dump(config))), **settings)


def server_of(namespace):
    return urlsplit(yaml.safe_load(namespace.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])


def failures(sandbox):
    result = sandbox.invoke("doctor", "--json")
    failed = {each["check"]: each["detail"] for each in strict_json(result.stdout) if not each["ok"]}
    assert result.exit_code == bool(failed)
    return failed


@pytest.mark.parametrize("workload", NEEDED)
def test_the_rights_that_doctor_asks_for_are_enough(namespace, sandbox, controllers, workload):
    use_token(namespace, token_for(namespace, NEEDED[workload]), workload=workload, queue="main")
    sandbox.suite(on_cpu(hardware="2xcpu"))
    assert (failures(sandbox), sandbox.materialize("llama2-7b/2xcpu/test"), sandbox.json("gc")) == ({}, None, [])


def test_doctor_names_what_is_wrong(namespace, sandbox, controllers, registry):
    sandbox.suite(on_cpu())
    namespace.configure(queue="mian", service_account="absent", priority_class="absent")
    found = failures(sandbox)
    assert (set(found), "Did you mean 'main'?" in found["queue"]) == (
        {"queue", "service account", "priority class"},
        True,
    )
    namespace.configure(image=f"{registry.host}/public/a:1", pull="Always")
    assert "has no public/a:1" in str(failures(sandbox))
    registry.push("public/a", "1", "x")
    assert failures(sandbox) == {}
    namespace.configure(context="absent")
    assert "absent" in failures(sandbox)["access"]
    use_token(namespace, token_for(namespace, NEEDED["job"] | {("", "pods/log"): ["list"]}))
    assert failures(sandbox)["permissions"].endswith("may not: get pods/log.")
    assert namespace.leftovers() == []


def test_in_cluster_credentials(namespace, sandbox, monkeypatch):
    monkeypatch.setattr(
        incluster_config, "SERVICE_TOKEN_FILENAME", str(sandbox.write("token", token_for(namespace, NEEDED["job"])))
    )
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster_folder() / "cluster/pki/ca.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server_of(namespace).port))
    namespace.configure(kubeconfig=None, context=None, in_cluster=True)
    sandbox.suite(on_cpu())
    assert sandbox.materialize(KEY) is None


def test_gke_credentials_are_refreshed_during_a_run(namespace, sandbox, monkeypatch):
    """A server on loopback stands in for GKE's API, and the cluster's own tokens for Google's.

    The first token may create the workload but not delete it, so only a refreshed one leaves the namespace empty.
    """
    tokens = [
        token_for(namespace, NEEDED["job"] | {("batch", "jobs"): ["create", "get", "list"]}),
        token_for(namespace, NEEDED["job"]),
    ]

    class Credentials(google.auth.credentials.Credentials):
        expired = property(lambda self: self.token == tokens[0] and (sandbox.root / "started").exists())

        def refresh(self, request):
            self.token, self.expiry = tokens[bool(self.token)], datetime.datetime.max  # noqa: DTZ901

    class Gke(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = (self.path, self.headers["Authorization"]) == (
                "/v1/projects/p/locations/l/clusters/c",
                f"Bearer {tokens[0]}",
            )
            authority = base64.b64encode((cluster_folder() / "cluster/pki/ca.crt").read_bytes()).decode()
            self.send_response(200 if asked else 403)
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {"endpoint": server_of(namespace).netloc, "masterAuth": {"clusterCaCertificate": authority}}
                ).encode()
            )

    with HTTPServer(("127.0.0.1", 0), Gke) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(credentials, "GKE_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(google.auth, "default", lambda scopes: (Credentials(), None))
        namespace.configure(kubeconfig=None, context=None, gke={"project": "p", "location": "l", "name": "c"})
        sandbox.suite(on_cpu(f"touch started; {on_cpu()['train']['command']}"))
        assert (sandbox.materialize(KEY), namespace.leftovers()) == (None, [])
