"""Put the data, the styles, our script and the chart library into one file."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

SERVED_AT = "/bench-report"  # by `bench ui`

_COMPRESSION = 3  # the default of 6 takes twice the time, for 6% less
_SCRIPTS = (
    "dom.js",
    "address.js",
    "charts.js",
    "figures.js",
    "run.js",
    "cell.js",
    "attention.js",
    "tables.js",
    "overview.js",
)


def packed(value: Any) -> str:
    """Compress a value into text that the page's script unpacks when it is needed."""
    return base64.b64encode(zlib.compress(_json(value).encode(), _COMPRESSION)).decode()


def page(overview: dict[str, Any], histories: Sequence[str]) -> str:
    """Assemble the HTML page.

    `histories` are `packed`, one for each entry. The page's security policy lets only our script run, and what it
    starts.
    """
    here = files(__package__)
    ours = "\n".join((here / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    library = (
        (files("plotly") / "package_data/plotly.min.js").read_text(encoding="utf-8").replace("</script", "<\\/script")
    )
    return Template((here / "page.html").read_text(encoding="utf-8")).substitute(
        our_hash=base64.b64encode(hashlib.sha256(ours.encode()).digest()).decode(),
        styles=(here / "styles.css").read_text(encoding="utf-8"),
        overview=_json(overview | {"servedAt": SERVED_AT}).replace("<", "\\u003c"),
        histories=" ".join(histories),
        ours=ours,
        library=library,
    )


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, check_circular=False)
