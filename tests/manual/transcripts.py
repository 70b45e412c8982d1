"""Runs the commands and the Python that the manual shows.

A `console` block holds commands after `$ `, each followed by its output if the page shows that. A `python` block is a
script. A page's blocks run in order, in a folder that holds only `examples`.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/tutorial.md", "docs/cli.md", "docs/python.md", "docs/reports.md", "docs/timing.md"]
PAGES += ["docs/slices.md", "docs/device.md", "docs/pallas-tutorial.md"]
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# CI runs this one itself, just before these.
TEST_COMMAND = "cargo test --release"


@dataclass
class Exchange:
    command: str
    shown: str
    printed: str


class Terminal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.exchanges: list[Exchange] = []
        (folder / "examples").symlink_to(ROOT / "examples")
        self.environment = os.environ | {
            "CARGO_INSTALL_ROOT": str(folder),
            "CARGO_TERM_QUIET": "true",
            "PATH": os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        }

    def replay(self, page: str) -> str:
        """Gives the page with each output that it shows replaced by today's."""
        return BLOCK.sub(self._block, page)

    def _block(self, block: re.Match[str]) -> str:
        language, body = block.groups()
        if language == "python":
            (self.folder / "script.py").write_text(body)
            self._run("python script.py")
            return block[0]
        return f"```console\n{COMMAND.sub(self._command, body)}```"

    def _command(self, match: re.Match[str]) -> str:
        command, shown = match.groups()
        if command == TEST_COMMAND:
            assert TEST_COMMAND in (ROOT / ".ci/run").read_text().splitlines()
            return match[0]
        printed = self._run(command)
        self.exchanges.append(Exchange(command, shown, printed))
        return f"$ {command}\n{printed if shown else ''}"

    def _run(self, command: str) -> str:
        folder = ROOT if command.startswith(("cargo ", "pip ")) else self.folder
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(shell, cwd=folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, f"`{command}` exited {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout
