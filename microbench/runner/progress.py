"""Progress with time remaining: a bar in a terminal or a notebook, and a line a probe everywhere."""

import html
import time
from collections.abc import Mapping
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

from microbench.core.contention import tenancy
from microbench.core.result import Result

_REDRAW_S = 0.5  # drawing takes host time, which some probes measure


class _Terminal:
    def __init__(self, console: Console) -> None:
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[left]}"),
            console=console,
            transient=True,
            refresh_per_second=1 / _REDRAW_S,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=1, left="")
        self._bar.start()

    def say(self, line: str) -> None:
        self._bar.console.print(line)

    def draw(self, probe: str, share: float, left: str) -> None:
        self._bar.update(self._task, description=probe, completed=share, left=left)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()


class _Notebook:
    """One output, which is replaced as the run goes on. It needs no widgets."""

    def __init__(self) -> None:
        from IPython import display

        self._lines: list[str] = []
        self._bar, self._drawn_at = "<progress></progress> starting", 0.0
        self._output: Any = display.display(self._bundle(), raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def say(self, line: str) -> None:
        self._lines.append(line)
        self._output.update(self._bundle(), raw=True)

    def draw(self, probe: str, share: float, left: str) -> None:
        if time.monotonic() - self._drawn_at > _REDRAW_S:
            self._bar = f'<progress value="{share:.3f}"></progress> {html.escape(probe)}, {left}'
            self._drawn_at = time.monotonic()
            self._output.update(self._bundle(), raw=True)

    def close(self) -> None:
        self._bar = ""
        self._output.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        text = "\n".join(self._lines)
        return {"text/plain": text, "text/html": f"<pre>{html.escape(text)}</pre>{self._bar}"}


class Progress:
    def __init__(self, expected_s: Mapping[str, float]) -> None:
        self._waiting_s = dict(expected_s)
        self._total_s = sum(expected_s.values())
        self._probe, self._probe_s, self._since = "", 0.0, 0.0

    def __enter__(self) -> Self:
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._view = _Notebook() if console.is_jupyter else _Terminal(console)
        return self

    def __exit__(self, *_: object) -> None:
        self._view.close()

    def say(self, line: str) -> None:
        self._view.say(line)

    def begin(self, probe: str) -> None:
        self._probe, self._probe_s, self._since = probe, self._waiting_s.pop(probe), time.monotonic()
        self.tick()

    def tick(self) -> None:
        left_s = self._left_s()
        self._view.draw(self._probe, 1 - left_s / self._total_s if self._total_s else 1, _left(left_s))

    def end(self, result: Result) -> None:
        self._probe_s = 0.0
        self._waiting_s.pop(result.probe, None)
        if (waited_s := sum(result.overhead_s.values())) > 1:
            self.say(f"  {'compile and start':<32}{waited_s:5.1f} s")
        left, (state, load) = _left(self._left_s()) if self._waiting_s else "", tenancy(result)
        remark = "  ".join(filter(None, [left, result.reason, load if state == "shared" else ""]))
        self.say(f"  {result.probe:<24}{result.status:<8}{result.duration_s:5.1f} s  {remark}".rstrip())

    def _left_s(self) -> float:
        return sum(self._waiting_s.values()) + max(0.0, self._probe_s - (time.monotonic() - self._since))


def _left(seconds: float) -> str:
    return f"about {seconds / 60:.0f} min left" if seconds > 120 else f"about {max(1, seconds):.0f} s left"
