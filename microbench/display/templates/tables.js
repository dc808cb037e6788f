// Searches and sorts every long table. It listens on the document, since a notebook adds and removes tables at any time.
if (!document.documentElement.classList.contains("mb-live")) {
  document.documentElement.classList.add("mb-live");
  // An entry is a row plus the detail row under it, if any. Entries are sorted within their tbody, under its heading.
  const entries = body => [...body.querySelectorAll(":scope > tr:not(.heading, .detail)")]
    .map(row => row.nextElementSibling?.matches(".detail") ? [row, row.nextElementSibling] : [row]);

  document.addEventListener("input", ({ target }) => {
    if (!target.matches(".mb .browse input")) return;
    const box = target.closest(".browse");
    const words = target.value.toLowerCase().split(/\s+/);
    let total = 0, shown = 0;
    for (const body of box.querySelector("table").tBodies) {
      const shownBefore = shown;
      const group = body.dataset.group ?? "";
      for (const rows of entries(body)) {
        const cells = rows.flatMap(row => [...row.cells]);
        const text = [group, cells[0].title, ...cells.map(cell => cell.textContent)].join(" ").toLowerCase();
        const matches = words.every(word => text.includes(word));
        for (const row of rows) row.hidden = !matches;
        total += 1;
        shown += matches;
      }
      body.hidden = shown === shownBefore;
    }
    box.querySelector("output").value = `${shown} of ${total} rows`;
  });

  document.addEventListener("click", ({ target }) => {
    const head = target.closest?.(".mb .browse thead th");
    if (!head?.querySelector("button")) return;
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compareText = new Intl.Collator("en", { numeric: true }).compare;
    const withSortKey = rows => {
      let column = 0;
      const cell = [...rows[0].cells].find(candidate => (column += candidate.colSpan) > head.cellIndex);
      const text = cell.dataset.value ?? cell.textContent.trim();
      return { rows, text, unit: cell.dataset.unit ?? "", numeric: "value" in cell.dataset || head.matches(".amount") };
    };
    // A blank cell has no value, so it comes last in both directions.
    const order = (a, b) => !a.text - !b.text || compareText(a.unit, b.unit)
      || sign * (a.numeric ? a.text - b.text : compareText(a.text, b.text));
    for (const body of head.closest("table").tBodies) {
      body.append(...entries(body).map(withSortKey).sort(order).flatMap(entry => entry.rows));
    }
  });
}
