"""A copy of the library and the probes that a test may edit, with its own cache."""

import json
import os
import shutil
import subprocess
import sys

from microbench.toolchain import cache
from tests.command import NO_CARD
from tests.conftest import ROOT

WITHOUT_CUDA = 'import sys; sys.modules.update(dict.fromkeys(["cuda", "cupy", "numba", "pynvml"])); '
COMMAND = "from microbench.cli import main; main()"


class Checkout:
    """A scratch checkout that ships the H100's recordings of `probes`."""

    def __init__(self, folder, probes):
        self.root, self.cache = folder / "checkout", folder / "cache"
        for part in ("microbench", "probes"):
            shutil.copytree(ROOT / part, self.root / part)
        for marker in ROOT.glob("reports/h100/runs/*/shipped"):
            for result in (marker.parent / probe for probe in probes if (marker.parent / probe).exists()):
                shutil.copytree(result, self.root / result.relative_to(ROOT))
                (self.root / marker.relative_to(ROOT)).touch()
        # The stale recordings that tests/outdated.py treats as current must be current here too.
        if (assumed := cache.folder() / "machine_code.csv").exists():
            (self.cache / "microbench").mkdir(parents=True)
            shutil.copy(assumed, self.cache / "microbench")

    def edit(self, name, old, new):
        text = (path := self.root / name).read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)

    def run(self, *arguments, before="", cache=None):
        """Run the command, after the Python statements in `before`."""
        process = subprocess.run(
            [sys.executable, "-c", before + COMMAND, *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, **NO_CARD, "XDG_CACHE_HOME": str(cache or self.cache)},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process

    def findings(self, cache=None):
        """Return the findings by name, read without any CUDA package."""
        printed = self.run("findings", "h100", "--format", "json", before=WITHOUT_CUDA, cache=cache).stdout
        return {record["name"]: record for record in json.loads(printed)}

    def stale(self, cache=None):
        return {record["probe"] for record in self.findings(cache).values() if record["stale"]}
