// Searches and sorts every long table. It listens on the document, since a notebook adds and removes tables at any time.
if (!document.documentElement.classList.contains("mb-live")) {
  document.documentElement.classList.add("mb-live");
  document.addEventListener("input", ({ target }) => {
    if (!target.matches(".mb .browse input")) return;
    const box = target.closest(".browse"), rows = [...box.querySelector("tbody").rows];
    const words = target.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every(word => text.includes(word));
    }
    box.querySelector("output").value = `${rows.filter(row => !row.hidden).length} of ${rows.length} rows`;
  });
  document.addEventListener("click", ({ target }) => {
    const head = target.closest?.(".mb .browse th");
    if (!head) return;
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1, body = head.closest("table").tBodies[0];
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const text = row => row.cells[head.cellIndex].textContent;
    const order = head.matches(".amount") ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    // A blank is no figure, so it comes last either way.
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || sign * order(text(a), text(b))));
  });
}
