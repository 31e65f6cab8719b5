"""Hugging Face's Trainer, and the trainers built on it: its output, its `trainer_state.json` and its event files."""

from bench_core.logs.formats.huggingface import console, events, rules, state
from bench_core.logs.parser import Parser

PARSER = Parser(
    title="Hugging Face Trainer output and trainer_state.json",
    rules=rules.RULES,
    at_end=console.report_the_rest,
    document=state.DOCUMENT,
    event_reader=events.READER,
)
