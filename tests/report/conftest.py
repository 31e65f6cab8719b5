import pytest
from playwright.sync_api import expect


@pytest.fixture
def show(page):
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or complaints.append(request.url))
    page.context.set_offline(True)
    expect.set_options(timeout=20_000)
    yield lambda path, address="": page.goto(path.as_uri() + address)
    assert complaints == []
