"""The kinds of value that the files hold: names, durations, schedules and the like."""

import json
import re
from datetime import UTC, date, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

from bench_core.catalogue.hardware import PRECISIONS, precision_named
from bench_core.config.document import Unquoted
from bench_core.config.validation import fault
from bench_core.errors import suggest

MAX_TEXT_BYTES = 100_000  # Linux refuses an argument or a variable past 128 KiB
MAX_DURATION_S = 365 * 86400
NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_+-]|\.(?!\.)){0,99}")
RUN_DURATION = "provreq.kueue.x-k8s.io/maxRunDurationSeconds"  # the annotation for flex-start

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([dhms]) ?"
_ANNOTATION = re.compile(
    r"(?:[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?/)?[a-z0-9](?:[\w.-]{0,61}[a-z0-9])?", re.ASCII | re.IGNORECASE
)
_TEXT_IN_A_POD = (
    "name",
    "key",
    "value",
    "values",
    "command",
    "args",
    "nodeSelector",
    "matchLabels",
    "volumeAttributes",
)
CRON_NAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_REFERENCE = r"^\$[A-Za-z_][A-Za-z0-9_]*$"


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise fault(
            f"{text[:60]!r} cannot be a name. Use up to 100 letters, digits and . _ + -, starting with no sign."
        )
    return str(text)


def _text(text: str) -> str:
    if "\0" in text or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise fault(f"a process cannot be given a NUL, or more than {MAX_TEXT_BYTES:,} bytes. Put it in a file.")
    return str(text)


def _line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise fault(f"{text[:60]!r} cannot be used. Write one line of text.")
    return text


def count_in(text: str) -> int | None:
    """Read a variable's value as a `Count`, if it is one."""
    return int(text) if re.fullmatch(r"[1-9][0-9]{0,11}", text) else None


def _size(value: Any) -> int | str:
    """A fault in a number is told as a number's, and not as one for each side of the union."""
    if isinstance(value, str) and re.fullmatch(_REFERENCE, value):
        return str(value)
    count: int = TypeAdapter(Count).validate_python(value)
    return count


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise fault(f"{name[:60]!r} cannot name an environment variable. Use letters, digits and _.")
    if name in ("BENCH_RUN_NAME", "BENCH_IMAGE", "BENCH_OUTPUT", "BENCH_CHECKPOINT", "BENCH_PYTHON"):
        raise fault(f"{name} is set for each attempt. Choose another name.")
    return name


def _seconds(text: Any) -> float:
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        raise fault(f"{str(text)[:60]!r} is not a duration. Write a number and a unit, such as 45s, 90m or 1h30m.")
    seconds = sum(float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_DURATION_PART, text))
    if not 0 < seconds <= MAX_DURATION_S:
        raise fault(f"{text!r} is out of range. Give more than 0s and at most 365d.")
    return seconds


def duration_text(seconds: float) -> str:
    """Write seconds as a suite would, in the largest unit that divides them, such as `90m`."""
    unit = next((unit for unit, size in _UNIT_S.items() if seconds % size == 0), "s")
    return f"{seconds / _UNIT_S[unit]:f}".rstrip("0").rstrip(".") + unit


def _cron(text: str) -> str:
    try:
        expression = CRON_NAMES.get(text, text)
        if len(expression.split()) != 5:
            raise CronSimError("it needs five fields")
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration, ValueError) as error:
        raise fault(
            f"{text[:60]!r} is not a cron schedule ({str(error).lower() or 'it never comes'}). "
            'Write minute, hour, day, month and weekday, such as "0 1 * * *", or leave the key out for manual runs.'
        ) from None
    return str(text)


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise fault(f"{name[:60]!r} is not a timezone. {suggest(name, available_timezones())}") from None
    return str(name)


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise fault(f"{text[:60]!r} is not a date. Write it as YYYY-MM-DD.") from None


def _precision(text: str) -> str:
    if not (name := precision_named(text)):
        raise fault(f"{text[:60]!r} is not a precision. {suggest(text, PRECISIONS)}")
    return name


def _typed(value: Any) -> Any:
    """Numbers and flags as JSON writes them, in a part of a pod spec, which we pass on without a schema."""
    if isinstance(value, dict):
        return {key: _as_text(item) if key in _TEXT_IN_A_POD else _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, Unquoted):
        if re.fullmatch(r"-?(0|[1-9]\d{0,17})", value, re.ASCII):
            return int(value)
        if re.fullmatch(r"0o?[0-7]{3}", value):  # a file mode
            return int(value, 8)
        return {"true": True, "false": False}.get(value.lower(), str(value))
    return value


def _as_text(value: Any) -> Any:
    return json.loads(json.dumps(value))  # which forgets what was unquoted


def _pod(spec: dict[str, Any]) -> dict[str, Any]:
    for key in ("containers", "initContainers", "volumes"):
        items = spec.get(key, [])
        if not isinstance(items, list) or not all(
            isinstance(i, dict) and isinstance(i.get("name"), str) for i in items
        ):
            raise fault("expected a list whose items each have a `name`. Our container is `main`.", key)
    if "spec" in spec:
        raise fault("this is already the pod's spec. Put its keys directly under `pod`.", "spec")
    return spec


def _secret(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]+/[\w.-]+", text, re.ASCII):
        raise fault(
            "write the Kubernetes Secret's name and its key, such as huggingface/token. Never the secret itself."
        )
    return str(text)


def _annotation(key: str) -> str:
    if not _ANNOTATION.fullmatch(key):
        raise fault(
            f"{key[:60]!r} cannot name an annotation. Write a domain, a slash and a name of up to 63 letters, digits "
            f"and . _ -, such as {RUN_DURATION}."
        )
    if key.lower().startswith("bench-assets.dev/"):
        raise fault("annotations under bench-assets.dev are set for each attempt. Choose another name.")
    return key


def _run_duration(annotations: dict[str, str]) -> dict[str, str]:
    if not re.fullmatch(r"[1-9][0-9]*", annotations.get(RUN_DURATION, "1")):
        raise fault("write a whole number of seconds, such as 5400.", RUN_DURATION)
    return annotations


def _quantity(text: str) -> str:
    if not re.fullmatch(r"\d+(?:\.\d+)?(?:[mkMGT]|[KMGT]i)?", text, re.ASCII):
        raise fault(f"{text[:60]!r} is not a Kubernetes quantity. Write a number and its unit, such as 500m or 2Gi.")
    return str(text)


def listed(value: Any) -> Any:
    """Take a single text as a list of one."""
    return [value] if isinstance(value, str) else value


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Name = Annotated[str, AfterValidator(_name), _SCALAR]
Text = Annotated[str, AfterValidator(_text), _SCALAR]
Line = Annotated[Text, AfterValidator(_line)]
Lines = Annotated[list[Line], BeforeValidator(listed)]
Quantity = Annotated[str, AfterValidator(_quantity), _SCALAR]
Variable = Annotated[str, AfterValidator(_variable)]
Count = Annotated[int, Field(gt=0, le=10**12)]
Size = Annotated[
    int | str, PlainValidator(_size, json_schema_input_type=Count | Annotated[str, Field(pattern=_REFERENCE)])
]
Duration = Annotated[
    float,
    BeforeValidator(_seconds),
    PlainSerializer(duration_text),
    WithJsonSchema({"type": "string", "pattern": f"^({_DURATION_PART})+$"}),
]
Cron = Annotated[str, AfterValidator(_cron)]
Day = Annotated[str, AfterValidator(_day)]
ChipHours = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Timezone = Annotated[str, AfterValidator(_timezone)]
Precision = Annotated[str, AfterValidator(_precision)]
FreeForm = Annotated[dict[str, Any], BeforeValidator(_typed)]
Pod = Annotated[FreeForm, AfterValidator(_pod), Field(description="On Kubernetes, a pod spec merged over ours.")]
Secrets = Annotated[
    dict[Variable, Annotated[str, AfterValidator(_secret)]],
    Field(description="On Kubernetes, variables taken from Secrets, each as NAME/KEY."),
]
Volumes = Annotated[dict[Text, FreeForm], Field(description="On Kubernetes, a volume source for each path.")]
WorkloadAnnotations = Annotated[
    dict[Annotated[str, AfterValidator(_annotation)], Text],
    AfterValidator(_run_duration),
    Field(description="On Kubernetes, annotations of the Job or JobSet itself, and not of its pods."),
]
Names = Annotated[
    list[Name],
    Field(min_length=1),
    BeforeValidator(listed),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": ["string", "number"]}, "minItems": 1}),
]
