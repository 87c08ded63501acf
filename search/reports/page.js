// Paper has no folds.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach((fold) => (fold.open = true));
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
});

// A link to a folded section opens it.
document.querySelectorAll("nav a").forEach((link) =>
  link.addEventListener("click", () => {
    document.querySelector(`${link.hash} > details`)?.setAttribute("open", "");
  }),
);

function sortTables({ jQuery }) {
  for (const table of document.querySelectorAll("table.sortable")) {
    const scroll = table.parentElement;
    const searching = table.rows.length > 15;
    jQuery(table).DataTable({ paging: false, info: false, order: [], autoWidth: false, searching });
    // The filter stays in sight while the rows scroll.
    const filter = scroll.querySelector(".dt-search");
    if (filter) scroll.before(filter);
  }
}
