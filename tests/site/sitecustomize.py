"""Spares each Python that a test starts the work that Dagster's SQLite storage does again and again.

Dagster makes an engine for each event, and so compiles each statement again. It also loads its ninety migrations twice
for each run. Keeping both changes nothing that it stores. The tests of an installed package go without this file.
"""

import gc
import sys
from functools import lru_cache
from importlib.machinery import PathFinder


def keep_engines(module):
    create = module.create_engine

    @lru_cache(16)
    def engine(url, poolclass, connect_args):  # it has no pool, so it keeps no file open
        return create(url, poolclass=poolclass, connect_args=dict(connect_args))

    def create_engine(url, poolclass, connect_args=None):
        return engine(url, poolclass, tuple((connect_args or {}).items()))

    module.create_engine = create_engine


def keep_migrations(module):
    load, loaded = module.ScriptDirectory._load_revisions, {}

    def load_once(directory):
        if directory.dir not in loaded:
            loaded[directory.dir] = list(load(directory))
        return iter(loaded[directory.dir])

    module.ScriptDirectory._load_revisions = load_once


CHANGES = {
    "dagster._core.storage.event_log.sqlite.sqlite_event_log": keep_engines,
    "dagster._core.storage.runs.sqlite.sqlite_run_storage": keep_engines,
    "dagster._core.storage.schedules.sqlite.sqlite_schedule_storage": keep_engines,
    "alembic.script.base": keep_migrations,
}


class Changer:
    """Changes each of those modules as it is imported, since most processes need none of them."""

    def find_spec(self, name, path, target=None):
        if name not in CHANGES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            CHANGES[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, Changer())
gc.set_threshold(50_000)  # as `bench` does for itself
