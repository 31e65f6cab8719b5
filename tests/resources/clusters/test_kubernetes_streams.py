"""Broken streams, from a stand-in for the API server."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from kubernetes.client import Configuration

from resources.clusters.kubernetes.api import Api, interrupt, patiently
from resources.clusters.kubernetes.pods import PodWatch
from resources.errors import Unreachable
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


@pytest.mark.parametrize(("retry_timeout_s", "tries"), [(0, 1), (0.05, 2)])
def test_a_brief_retry_is_made_however_long_the_server_asks_to_wait(retry_timeout_s, tries):
    once = Mock(side_effect=Unreachable("429", 30))
    with pytest.raises(Unreachable):
        patiently(once, retry_timeout_s)
    assert once.call_count == tries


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
