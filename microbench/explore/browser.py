"""Widgets over a results folder. Each choice narrows those after it."""

import functools
from collections.abc import Mapping
from typing import Any

import ipywidgets

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.explore import cuts, display
from microbench.report.results import chart
from microbench.store.folder import Store

_CURRENT = "current results"
_WRAPPED = {"flex_flow": "row wrap"}


class Browser(ipywidgets.VBox):  # type: ignore[misc]
    """`choices` holds each dropdown by its caption, and `reading` what is chosen."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        if not store.gpus():
            raise MicrobenchError(f"Nothing is recorded in {store.root}. Name the results folder with store=.")
        self._store, self._updating = store, False
        # The count of results is in the key, so that a run made since is seen.
        self._recording = functools.lru_cache(4)(lambda gpu, run, _count: Recording.stored(store, gpu, catalog, run))
        self._dropdowns: dict[tuple[str, bool], Any] = {}
        self._probe_row, self._axis_row = ipywidgets.HBox(layout=_WRAPPED), ipywidgets.HBox(layout=_WRAPPED)
        self.whole, self.cut = ipywidgets.HTML(), ipywidgets.HTML()
        self.reading: AnalyzedResult | None = None
        super().__init__([self._probe_row, self.whole, self._axis_row, self.cut])
        self._update()

    @property
    def choices(self) -> dict[str, Any]:
        return {each.description: each for each in (*self._probe_row.children, *self._axis_row.children)}

    def _update(self, *_: object) -> None:
        if self._updating:
            return
        self._updating = True
        shown: list[Any] = []
        try:
            recording, reading = self._choose_probe()
            if reading is not self.reading:
                self.whole.value = display.html("whole_probe", recording, reading, chart([reading]))
                self.reading = reading
            self.cut.value = self._choose_cut(reading, shown)
        except MicrobenchError as error:  # in a callback, nobody would see it
            self.reading, self.whole.value, self.cut.value = None, display.html("message", [str(error)]), ""
        finally:
            self._updating, self._axis_row.children = False, shown

    def _choose_probe(self) -> tuple[Recording, AnalyzedResult]:
        shown: list[Any] = []
        try:
            gpu = self._choice(shown, "GPU", {label: label for label in self._store.gpus()})
            results = self._store.results(gpu)
            runs = {stored.run.id: stored.run for stored in reversed(results)}
            named = {f"{run}{', other axes' * bool(own.overrides)}": run for run, own in runs.items()}
            recording = self._recording(gpu, self._choice(shown, "Run", {_CURRENT: None, **named}), len(results))
            if not recording.analyzed:
                raise MicrobenchError(" ".join(recording.notes))
            probe = self._choice(shown, "Probe", {probe: probe for probe in recording.analyzed})
            return recording, recording.analyzed[probe]
        finally:
            self._probe_row.children = shown

    def _choose_cut(self, reading: AnalyzedResult, shown: list[Any]) -> str:
        axes, metrics = cuts.axes_of(reading), cuts.metrics_of(reading)
        if not axes or not metrics:
            return ""
        metric = self._choice(shown, "Metric", {name: name for name in metrics})
        along = self._choice(shown, "Along", {name: name for name in axes})
        held: dict[str, Any] = {}
        for axis in (axis for axis in reversed(axes) if axis != along):
            held[axis] = self._choice(shown, axis, cuts.values_of(reading, axis, held), of_axis=True)
        return display.html("cut", *cuts.cut(reading, metric, along, held))

    def _choice(self, shown: list[Any], caption: str, options: Mapping[str, Any], *, of_axis: bool = False) -> Any:
        """Keeps what was chosen, where it is still on offer."""
        if (caption, of_axis) not in self._dropdowns:
            made = ipywidgets.Dropdown(description=caption, style={"description_width": "initial"})
            made.layout.width, made.layout.margin = "max-content", "2px 14px 2px 0"
            made.observe(self._update, "value")
            self._dropdowns[caption, of_axis] = made
        dropdown = self._dropdowns[caption, of_axis]
        if tuple(options) != dropdown.options:
            before, dropdown.options = dropdown.value, tuple(options)
            dropdown.value = before if before in options else next(iter(options))
        shown.append(dropdown)
        return options[dropdown.value]
