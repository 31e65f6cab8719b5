"""The parsers of all the registered frameworks."""

from importlib import import_module

from bench_core.logs.formats import FRAMEWORKS
from bench_core.logs.parser import Parser

PARSERS: list[Parser] = [import_module(f"bench_core.logs.formats.{name}").PARSER for name in FRAMEWORKS]
KNOWN_FORMATS = ", ".join([*(parser.title for parser in PARSERS), "TensorBoard event files"])
