"""The widgets of `browse`. Each choice narrows the options of those after it."""

import functools
from collections.abc import Mapping
from typing import Any

import ipywidgets

from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.display.markup import standalone
from microbench.explore import browse_slices as slices
from microbench.report.results import chart
from microbench.store.folder import Store

_WRAPPED = {"flex_flow": "row wrap"}


def _html(macro: str, *arguments: Any) -> str:
    return standalone("explore.html", macro, *arguments)._repr_html_()


class Browser(ipywidgets.VBox):  # type: ignore[misc]
    """Dropdowns, above a view of the chosen probe and a slice of its samples. `analyzed` is the chosen result."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        if not store.gpus():
            raise MicrobenchError(f"Nothing is recorded in {store.root}. Name the results folder with store=.")
        self._store = store
        self._updating = False
        # The number of results is part of the cache key, so that a newer run is picked up.
        self._recording = functools.lru_cache(4)(lambda gpu, run, _count: Recording.stored(store, gpu, catalog, run))
        self._dropdowns: dict[tuple[str, bool], Any] = {}
        self._probe_row, self._axis_row = ipywidgets.HBox(layout=_WRAPPED), ipywidgets.HBox(layout=_WRAPPED)
        self.probe_view, self.slice_view = ipywidgets.HTML(), ipywidgets.HTML()
        self.analyzed: AnalyzedResult | None = None
        super().__init__([self._probe_row, self.probe_view, self._axis_row, self.slice_view])
        self._update()

    @property
    def choices(self) -> dict[str, Any]:
        """The visible dropdowns, by their captions."""
        return {dropdown.description: dropdown for dropdown in (*self._probe_row.children, *self._axis_row.children)}

    def _update(self, *_: object) -> None:
        if self._updating:
            return
        self._updating = True
        shown: list[Any] = []
        try:
            recording, analyzed = self._choose_probe()
            if analyzed is not self.analyzed:
                self.probe_view.value = _html("probe_view", recording, analyzed, chart([analyzed]))
                self.analyzed = analyzed
            self.slice_view.value = self._choose_slice(analyzed, shown)
        except MicrobenchError as error:  # raised from a callback, it would not be shown
            self.analyzed = None
            self.probe_view.value = _html("warnings", [str(error)])
            self.slice_view.value = ""
        finally:
            self._updating = False
            self._axis_row.children = shown

    def _choose_probe(self) -> tuple[Recording, AnalyzedResult]:
        shown: list[Any] = []
        try:
            gpu = self._choice(shown, "GPU", {label: label for label in self._store.gpus()})
            results = self._store.results(gpu)
            runs: dict[str, str | None] = {"current results": None}
            for run in (stored.run for stored in reversed(results)):
                runs[f"{run.id}, other axes" if run.overrides else run.id] = run.id
            recording = self._recording(gpu, self._choice(shown, "Run", runs), len(results))
            if not recording.analyzed:
                raise MicrobenchError(" ".join(recording.notes))
            probe = self._choice(shown, "Probe", {probe: probe for probe in recording.analyzed})
            return recording, recording.analyzed[probe]
        finally:
            self._probe_row.children = shown

    def _choose_slice(self, analyzed: AnalyzedResult, shown: list[Any]) -> str:
        axes, metrics = slices.axes_of(analyzed), slices.metrics_of(analyzed)
        if not axes or not metrics:
            return ""
        metric = self._choice(shown, "Metric", {name: name for name in metrics})
        along = self._choice(shown, "Along", {name: name for name in axes})
        fixed: dict[str, Any] = {}
        for axis in (axis for axis in reversed(axes) if axis != along):
            fixed[axis] = self._choice(shown, axis, slices.values_of(analyzed, axis, fixed), of_axis=True)
        return _html("slice", *slices.slice_along(analyzed, metric, along, fixed))

    def _choice(self, shown: list[Any], caption: str, options: Mapping[str, Any], *, of_axis: bool = False) -> Any:
        """Add a dropdown to `shown`, and return its value. It keeps its selection if that is still an option."""
        if (caption, of_axis) not in self._dropdowns:
            dropdown = ipywidgets.Dropdown(description=caption, style={"description_width": "initial"})
            dropdown.layout.width, dropdown.layout.margin = "max-content", "2px 14px 2px 0"
            dropdown.observe(self._update, "value")
            self._dropdowns[caption, of_axis] = dropdown
        dropdown = self._dropdowns[caption, of_axis]
        if tuple(options) != dropdown.options:
            previous = dropdown.value
            dropdown.options = tuple(options)
            dropdown.value = previous if previous in options else next(iter(options))
        shown.append(dropdown)
        return options[dropdown.value]
