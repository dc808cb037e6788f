// Searches and sorts every long table. It listens on the document, since a notebook adds and removes tables at any time.
if (!document.documentElement.classList.contains("mb-live")) {
  document.documentElement.classList.add("mb-live");
  // An entry is a row, with the row of details under it. Each body keeps its own entries, under its heading.
  const entries = body => [...body.querySelectorAll(":scope > tr:not(.heading, .detail)")]
    .map(row => row.nextElementSibling?.matches(".detail") ? [row, row.nextElementSibling] : [row]);

  document.addEventListener("input", ({ target }) => {
    if (!target.matches(".mb .browse input")) return;
    const box = target.closest(".browse"), words = target.value.toLowerCase().split(/\s+/);
    let all = 0, shown = 0;
    for (const body of box.querySelector("table").tBodies) {
      const before = shown, group = body.dataset.group ?? "";
      for (const rows of entries(body)) {
        const cells = rows.flatMap(row => [...row.cells]);
        const text = [group, cells[0].title, ...cells.map(cell => cell.textContent)].join(" ").toLowerCase();
        const found = words.every(word => text.includes(word));
        for (const row of rows) row.hidden = !found;
        all += 1;
        shown += found;
      }
      body.hidden = shown === before;
    }
    box.querySelector("output").value = `${shown} of ${all} rows`;
  });

  document.addEventListener("click", ({ target }) => {
    const head = target.closest?.(".mb .browse thead th");
    if (!head?.querySelector("button")) return;
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const byWords = new Intl.Collator("en", { numeric: true }).compare;
    const keyed = rows => {
      let column = 0;
      const cell = [...rows[0].cells].find(own => (column += own.colSpan) > head.cellIndex);
      const text = cell.dataset.value ?? cell.textContent.trim();
      return { rows, text, unit: cell.dataset.unit ?? "", numeric: "value" in cell.dataset || head.matches(".amount") };
    };
    // A blank is no figure, so it comes last either way.
    const order = (a, b) => !a.text - !b.text || byWords(a.unit, b.unit)
      || sign * (a.numeric ? a.text - b.text : byWords(a.text, b.text));
    for (const body of head.closest("table").tBodies) {
      body.append(...entries(body).map(keyed).sort(order).flatMap(entry => entry.rows));
    }
  });
}
