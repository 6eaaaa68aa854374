// A number sorts by its cell's data-value. A cell without a figure comes last in either direction.
function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = (a, b) =>
    "value" in a.dataset
      ? (a.dataset.value === "") - (b.dataset.value === "") ||
        direction * (a.dataset.value - b.dataset.value)
      : direction * collator.compare(a.textContent, b.textContent);
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
}

for (const button of document.querySelectorAll(".sortable thead button")) {
  button.addEventListener("click", () => sortBy(button.parentNode));
}

document.querySelector("#classes input")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of document.querySelectorAll("#classes tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});
