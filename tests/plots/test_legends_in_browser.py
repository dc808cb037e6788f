"""Holds the legends of the rendered pages against their plots, by the paint that Chromium computes for each shape."""

import pytest

from tests.browser import browser, visiting
from tests.rendered import FAMILIES, site

__all__ = ["browser", "site"]

# A page shows a plot as an image, whose shapes no script can reach. So this puts a copy of each SVG into the page.
# It returns the plot's keys and the shapes inside its axes, which Matplotlib clips, each with its paint and position.
READ_PLOTS = """async () => Promise.all([...document.querySelectorAll("main img[src*='svg']")].map(async image => {
  const text = await (await fetch(image.src)).text();
  const svg = document.importNode(new DOMParser().parseFromString(text, "image/svg+xml").documentElement, true);
  const holder = document.body.appendChild(document.createElement("div"));
  holder.attachShadow({mode: "open"}).append(svg);  // so that the ids of two plots cannot clash
  const shapes = parent => [...parent.querySelectorAll("path, use")].filter(shape => !shape.closest("defs"));
  const read = shape => {
    const style = getComputedStyle(shape), box = shape.getBoundingClientRect();
    const marker = shape.tagName == "use" ? svg.querySelector(shape.href.baseVal).getAttribute("d") : null;
    const fill = style.fill == "none" || style.fillOpacity == 0 ? "none" : `${style.fill} ${style.fillOpacity}`;
    return {paint: [fill, style.stroke, style.strokeDasharray].join(", "), marker, x: box.x, y: box.y};
  };
  const keys = {}, labels = [...svg.querySelectorAll('g[id^=legend_] text')].map(label => label.textContent);
  for (const legend of svg.querySelectorAll("g[id^=legend_]")) {
    let parts = [];
    for (const child of legend.children) {  // a key's shapes come before its label
      parts.push(...(child.matches("path, use") ? [child] : shapes(child)).map(read));
      if (child.querySelector("text")) [keys[child.textContent.trim()], parts] = [parts, []];
    }
  }
  const drawn = shapes(svg).filter(shape => shape.closest("[clip-path]")).map(read);
  holder.remove();
  return {description: image.alt, labels, keys, drawn};
}))"""


def plots_of(browser, page):
    with visiting(browser, page) as visit:
        return visit.page.evaluate(READ_PLOTS)


def faults_of(plot):
    """Yield a message for each key that is painted like nothing in its plot, or like another key."""
    drawn = {(shape["paint"], marker) for shape in plot["drawn"] for marker in (shape["marker"], None)}
    if len(plot["labels"]) > len(set(plot["labels"])):
        yield f"{plot['description']}: a key appears twice"
    label_by_look = {}
    for label, parts in plot["keys"].items():
        look = frozenset((part["paint"], part["marker"]) for part in parts)
        if not look or not look <= drawn:
            yield f"{plot['description']}: nothing looks like the key {label!r}"
        if (other := label_by_look.setdefault(look, label)) != label:
            yield f"{plot['description']}: the keys {other!r} and {label!r} look the same"


@pytest.mark.parametrize("page", [*(f"h100/{family}.html" for family in FAMILIES), "compare/index.html"])
def test_every_key_is_painted_like_something_in_its_plot_and_like_no_other_key(browser, site, page):
    plots = plots_of(browser, site / page)
    assert sum(bool(plot["keys"]) for plot in plots) >= (2 if "energy" in page else 5)
    assert [fault for plot in plots for fault in faults_of(plot)] == []
    assert [plot["description"] for plot in plots if page.startswith("h100") and plot["labels"] == ["H100"]] == []


def test_by_its_legend_the_stall_plot_says_that_short_stalls_are_wrong(browser, site):
    (plot,) = (plot for plot in plots_of(browser, site / "h100/core.html") if "old value" in " ".join(plot["keys"]))
    label_by_paint = {key["paint"]: label for label, (key,) in plot["keys"].items()}
    top = min(cell["y"] for cell in plot["drawn"])
    first_row = sorted((cell["x"], label_by_paint[cell["paint"]]) for cell in plot["drawn"] if cell["y"] < top + 1)
    assert ["old value" in label for _, label in first_row] == [True] * 3 + [False] * 9  # an FADD takes 4 cycles


def test_the_six_launch_paths_have_six_colours_and_no_key_for_the_card(browser, site):
    (plot,) = (plot for plot in plots_of(browser, site / "h100/launch.html") if {"Graph", "Numba"} <= set(plot["keys"]))
    marker_fills = {parts[-1]["paint"].partition(")")[0] for parts in plot["keys"].values()}
    assert len(marker_fills) == len(plot["keys"]) == 6
