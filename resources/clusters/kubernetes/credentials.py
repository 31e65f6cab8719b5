"""A client configuration for one cluster, from what `bench.yaml` names. The current kube context is never used."""

import atexit
import base64
import tempfile
import threading
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config

from bench_core.config.project_file import Gke, KubernetesSettings
from resources.errors import ClusterError, Unreachable
from resources.google import GoogleCredentialsError, GoogleToken

GKE_ENDPOINT = "https://container.googleapis.com"


def configuration_for(settings: KubernetesSettings, root: Path) -> Any:
    """Load the address and credentials that the settings name. A kubeconfig's path starts at `root`."""
    configuration = client.Configuration()
    try:
        if settings.gke:
            _from_gke(settings.gke, configuration)
        elif settings.in_cluster:
            config.load_incluster_config(client_configuration=configuration)
        else:
            path = root / Path(settings.kubeconfig or "").expanduser()
            if not path.is_file():
                raise ClusterError(f"the kubeconfig {path} does not exist.")
            config.load_kube_config(str(path), settings.context, configuration, persist_config=False)
    except (
        config.ConfigException,
        GoogleCredentialsError,
        yaml.YAMLError,
        OSError,
        TypeError,
        AttributeError,
    ) as error:
        raise ClusterError(f"its credentials cannot be loaded: {error}") from None
    return configuration


def _from_gke(gke: Gke, configuration: Any) -> None:
    import requests

    token = GoogleToken()
    lock = threading.Lock()
    url = f"{GKE_ENDPOINT}/v1/projects/{gke.project}/locations/{gke.location}/clusters/{gke.name}"
    try:
        reply = requests.get(url, headers={"Authorization": f"Bearer {token.current()}"}, timeout=30)
    except requests.RequestException as error:
        raise Unreachable(f"GKE's API cannot be reached: {error}") from None
    if not reply.ok:
        problem = Unreachable if reply.status_code == 429 or reply.status_code >= 500 else ClusterError
        raise problem(
            f"GKE answered {reply.status_code} for {url}, which needs container.clusters.get: {reply.text[:300]}"
        )
    cluster = reply.json()
    with tempfile.NamedTemporaryFile(suffix=".crt", delete=False) as authority:
        authority.write(base64.b64decode(cluster["masterAuth"]["clusterCaCertificate"]))
    atexit.register(Path(authority.name).unlink, missing_ok=True)

    def refresh(configuration: Any) -> None:
        """Put a current token on each request. A token lasts an hour, and a run may last longer."""
        with lock:
            configuration.api_key["BearerToken"] = f"Bearer {token.current()}"

    configuration.host = f"https://{cluster['endpoint']}"
    configuration.ssl_ca_cert = authority.name
    configuration.refresh_api_key_hook = refresh
    refresh(configuration)
