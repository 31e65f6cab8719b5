"""Broken streams, from a stand-in for the API server."""

from types import SimpleNamespace

from kubernetes.client import Configuration

from resources.clusters.kubernetes.api import Api, interrupt
from resources.clusters.kubernetes.pods import PodWatch
from tests.projects import wait_for
from tests.servers import Server


def api_of(server):
    return Api("test", "default", lambda: Configuration(f"http://{server.host}"))


def test_nothing_is_read_after_an_interrupt():
    with Server() as server:
        api = api_of(server)
        whole, cut = (api.open("GET", "/", None, 5) for _ in range(2))
        interrupt(cut)
        assert [b"".join(api.chunks(reply)) for reply in (whole, cut)] == [b'"ok"', b""]


def test_a_watch_goes_on_after_a_line_that_is_not_json():
    listing = {"items": [], "metadata": {"resourceVersion": "1"}}
    streams = iter([[b"\xff\xfe<html>\n"], [b'{"type": "ADDED", "object": {"metadata": {"uid": "a"}}}\n']])
    api = SimpleNamespace(
        name="test",
        path=str,
        call=lambda *_, **__: listing,
        open=lambda *_, **__: None,
        chunks=lambda reply: next(streams, []),
    )
    watch = PodWatch(api, "", (seen := []).append)
    try:
        assert wait_for(lambda: seen, 10)[0]["metadata"]["uid"] == "a"
    finally:
        watch.close()
