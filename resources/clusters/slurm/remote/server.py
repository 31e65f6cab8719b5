"""Answer calls that come as lines on standard input, each in a thread of its own, until that input ends."""

import base64
import json
import sys
import threading
from typing import Any

MARK = "bench-answer "  # a login script may print too


def encode(value: Any) -> str:
    """Write a value as one line of ASCII."""
    return json.dumps(value, default=lambda data: {"base64 bytes": base64.b64encode(data).decode()}) + "\n"


def decode(line: str) -> Any:
    """Read what `encode` wrote."""
    return json.loads(line, object_hook=_bytes_or_mapping)


def _bytes_or_mapping(mapping: "dict[str, Any]") -> Any:
    return base64.b64decode(mapping["base64 bytes"]) if "base64 bytes" in mapping else mapping


def serve() -> None:
    """Take the other modules' source from the first line, and then the calls of their functions."""
    modules: dict[str, dict[str, Any]] = {}
    for name, source in decode(sys.stdin.readline()).items():
        modules[name] = {"__name__": name}
        exec(compile(source, name, "exec"), modules[name])
    writing = threading.Lock()

    def answer(number: int, module: str, function: str, arguments: "list[Any]") -> None:
        try:
            reply = {"result": modules[module][function](*arguments)}
        except OSError as error:
            reply = {"os_error": [error.errno, error.strerror or str(error), error.filename and str(error.filename)]}
        except Exception as error:
            reply = {"error": repr(error)}
        with writing:
            sys.stdout.write(f"\n{MARK}{encode([number, reply])}")
            sys.stdout.flush()

    for line in sys.stdin:
        threading.Thread(target=answer, args=decode(line)).start()


if __name__ == "__main__":
    serve()
