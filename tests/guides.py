"""Follow a guide as a reader would: write its files, run its commands, and hold their output against the page's."""

import re
import subprocess

import requests

from tests.daemons import ask
from tests.projects import GRAPH, REPOSITORY, free_port, wait_for

BLOCK = re.compile(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', re.DOTALL)
ID = r"\b(?:[sfnb]-[0-9a-f]{8,10}|(?:x-)?\d{6}-\d{6}-[0-9a-f]{7})\b"
# What differs from run to run. A page says /home/me for the folder that it was written in.
VARIES = re.compile(
    rf"(?P<id>{ID})|(?P<folder>/home/me\S*)|(?P<hash>(?<![.,])\b(?=[a-f]*\d)[0-9a-f]{{7,}}\b)"
    r"|(?P<time>\b\d[\d.,]* [mµ]?s\b)|(?P<number>(?<![\w=])[-+]?\d(?:[\d.,]*\d)?(?:e[-+]\d+)?)|(?P<space> +)"
    r"|(?P<live>open:)"  # on a noisy machine, the demo's slowdown waits for another night
)
NUMBER = r"[-+]?\d[\d.,]*(?:e[-+]\d+)?"
PATTERNS = {
    "id": f"({ID})",
    "folder": r"\S+",
    "hash": "[0-9a-f]{7,}",
    "time": f"{NUMBER} [mµ]?s",
    "number": NUMBER,
    "space": r"\s+",
    "live": "(?:open|suspect):",
}


def pattern_of(line):
    parts, at = [], 0
    for match in VARIES.finditer(line):
        parts += [re.escape(line[at : match.start()]), PATTERNS[match.lastgroup]]
        at = match.end()
    return "".join([*parts, re.escape(line[at:])])


class Reader:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, dict(environment)
        self._ids = {}  # the page's, and ours for each

    def follow(self, name):
        blocks = BLOCK.findall((REPOSITORY / "docs/guides" / f"{name}.md").read_text())
        assert all(title or language == "console" for language, title, _ in blocks), "a block that nothing checks"
        for _, title, text in blocks:
            if title:
                (self.folder / title).write_text(text)
                continue
            for command, *shown in map(str.splitlines, re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
                self._expect(shown, self.run(re.sub(ID, lambda match: self._ids[match[0]], command)))

    def run(self, command):
        options = {"cwd": self.folder, "env": self.environment, "text": True, "stdin": subprocess.DEVNULL}
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        if command == "bench ui":
            with subprocess.Popen(["bench", "ui", "--port", str(free_port())], **options) as ui:
                try:
                    said = next((line for line in ui.stdout if line.startswith("Dagster is at")), "")
                    dagster, report = re.findall(r"(http://[\d.:]+)(/[\w-]+)", said)
                    assert len(wait_for(lambda: ask(dagster[0], "{assetNodes {id}}")["assetNodes"], 180)) == len(GRAPH)
                    assert "<title>Benchmarks" in requests.get("".join(report), timeout=120).text
                finally:
                    ui.terminate()
                    ui.communicate()
            return said
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        if moved := re.search(r"&& cd (\S+)$", command):
            self.folder /= moved[1]
        if exported := re.fullmatch(r"export (\w+)=(.*)", command):
            self.environment[exported[1]] = exported[2].replace("$PWD", str(self.folder))
        return done.stdout

    def _expect(self, shown, output):
        """Each line of the page must come, in its order. `...` marks where the page leaves something out."""
        lines = filter(None, (each.strip().removesuffix("...").strip() for each in shown))
        match = re.match(".*" + ".*?".join(map(pattern_of, lines)), output, re.DOTALL)
        assert match, "\n".join(["The page shows", *shown, "and the command printed", output])
        self._ids |= dict(zip(re.findall(ID, "\n".join(shown)), match.groups(), strict=True))
