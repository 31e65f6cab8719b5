"""One request to a notifier, tried a few times. Its address and its token are secrets, and stay out of every error."""

from typing import Any

import requests
import tenacity

from resources.errors import NotifierDown, NotifierError

_TIMEOUT_S = (5, 20)

with_retries = tenacity.retry(
    retry=tenacity.retry_if_exception_type(NotifierDown),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(multiplier=0.5),
    reraise=True,
)


def request(method: str, url: str, gone_is_fine: bool = False, **options: Any) -> requests.Response:
    """Send one HTTP request. Raise `NotifierDown` if another try may help, and `NotifierError` if not."""
    try:
        reply = requests.request(method, url, timeout=_TIMEOUT_S, allow_redirects=False, **options)
    except (requests.ConnectionError, requests.Timeout) as error:
        raise NotifierDown(f"it cannot be reached ({type(error).__name__})") from None
    except (requests.RequestException, ValueError) as error:
        raise NotifierError(f"its address or token cannot be used ({type(error).__name__})") from None
    if reply.status_code >= 300 and not (gone_is_fine and reply.status_code == 410):
        kind = NotifierDown if reply.status_code in (408, 429) or reply.status_code >= 500 else NotifierError
        raise kind(f"it answered {reply.status_code}")
    return reply
