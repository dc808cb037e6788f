"""Shows a run's progress: one line per probe, and in a terminal or a notebook a bar with the time remaining."""

import html
import time
from collections.abc import Mapping
from typing import Any, Self

from rich import progress as bars
from rich.console import Console

from microbench.core.contention import card_sharing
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
    """Shows progress in one cell output, which is replaced as the run goes on. It needs no widgets."""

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
    """Reports a run's progress. `expected_s` has the expected duration of each probe."""

    def __init__(self, expected_s: Mapping[str, float]) -> None:
        self._pending_s = dict(expected_s)
        self._total_s = sum(expected_s.values())
        self._name_width = max([24, *(len(probe) + 1 for probe in expected_s)])
        self._probe = ""
        self._probe_s = self._probe_began = 0.0

    def __enter__(self) -> Self:
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._view = _Notebook() if console.is_jupyter else _Terminal(console)
        return self

    def __exit__(self, *_: object) -> None:
        self._view.close()

    def say(self, line: str) -> None:
        self._view.say(line)

    def begin(self, probe: str) -> None:
        self._probe, self._probe_s = probe, self._pending_s.pop(probe)
        self._probe_began = time.monotonic()
        self.tick()

    def tick(self) -> None:
        remaining_s = self._remaining_s()
        share_done = 1 - remaining_s / self._total_s if self._total_s else 1
        self._view.draw(self._probe, share_done, _format_remaining(remaining_s))

    def end(self, result: Result) -> None:
        self._probe_s = 0.0
        self._pending_s.pop(result.probe, None)
        if (waited_s := sum(result.overhead_s.values())) > 1:
            self.say(f"  {'compile and start':<{self._name_width + 8}}{waited_s:5.1f} s")
        left = _format_remaining(self._remaining_s()) if self._pending_s else ""
        sharing = card_sharing(result)
        remark = "  ".join(filter(None, [left, result.reason, sharing.reason if sharing.state == "shared" else ""]))
        name = result.probe.ljust(self._name_width)
        self.say(f"  {name}{result.status:<8}{result.duration_s:5.1f} s  {remark}".rstrip())

    def _remaining_s(self) -> float:
        return sum(self._pending_s.values()) + max(0.0, self._probe_s - (time.monotonic() - self._probe_began))


def _format_remaining(seconds: float) -> str:
    return f"about {seconds / 60:.0f} min left" if seconds > 120 else f"about {max(1, seconds):.0f} s left"
