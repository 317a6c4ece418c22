// The filters. narrowing.py says what a tag is.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const isShown = element => !element.closest("[hidden]");
const bar = document.getElementById("filters"), selects = all("select", bar);
const FEW_MAPS = 6;

function narrow() {
  const chosen = selects.filter(select => select.value);
  const tagsOf = select => select.selectedOptions[0].dataset.tags;
  const wanted = chosen.filter(select => select.name != "status").map(tagsOf);
  const statuses = chosen.filter(select => select.name == "status").flatMap(select => tagsOf(select).split(" "));
  const hasStatus = element =>
    !statuses.length || (element.dataset.status ?? element.className).split(" ").some(each => statuses.includes(each));
  const fits = element => {
    const own = ` ${element.dataset.of} `;
    return wanted.every(tag => own.includes(` ${tag} `) || !own.includes(` ${tag.split(".")[0]}.`));
  };

  bar.classList.toggle("narrowed", chosen.length > 0);
  for (const element of all("main [data-of]")) {
    element.toggleAttribute("hidden", !fits(element) || ("status" in element.dataset && !hasStatus(element)));
  }
  for (const plot of all("details.plot:not([hidden])")) {
    all("tbody, .scroll", plot).forEach(part => part.hidden = false);
    const left = all("table", plot).map(table => narrowMap(table, hasStatus, statuses.length > 0));
    plot.hidden = chosen.length > 0 && !left.includes(true);
  }
  for (const figure of all("figure:not([hidden])")) {
    const parts = all("[data-of]", figure);
    figure.hidden = parts.length > 0 && !parts.some(isShown);
  }
  for (const section of all("main section")) {
    const parts = all("details.plot, figure, .plain tbody tr, li", section);
    section.classList.toggle("empty", parts.length > 0 && !parts.some(isShown));
  }
  // A row that stands for many devices says so of the one that is looked for.
  for (const label of all("[data-folded]")) {
    label.dataset.among = selects.find(select => select.name == label.dataset.folded)?.value ?? "";
  }
  const plots = all("details.plot").filter(isShown);
  if (chosen.length && plots.length <= FEW_MAPS) plots.forEach(plot => plot.open = true);
  selects.forEach(select => select.classList.toggle("chosen", chosen.includes(select)));
}

// Hides the tiles of hidden columns, and dims those of another status. Returns whether anything is left.
function narrowMap(table, hasStatus, byStatus) {
  const columns = all("th[scope=col][data-of]", table);
  let first = 0;
  all("th[data-columns]", table).forEach((heading, index) => {
    const left = columns.slice(first, first += Number(heading.dataset.columns)).filter(isShown).length;
    const group = all("colgroup.block", table)[index];
    Object.assign(heading, {hidden: !left, colSpan: left || 1});
    if (group) Object.assign(group, {hidden: !left, span: left || 1});
  });
  let anyLeft = false;
  for (const body of table.tBodies) {
    const rows = all("tr[data-of]", body);
    for (const row of rows.filter(row => !row.hidden)) {
      let matches = false;
      all("td", row).forEach((tile, index) => {
        const hidden = columns[index].hidden, found = tile.className != "absent" && hasStatus(tile);
        tile.toggleAttribute("hidden", hidden);
        tile.toggleAttribute("data-dim", byStatus && !found);
        matches ||= found && !hidden;
      });
      // A shmoo keeps its shape.
      row.hidden = !matches && bar.classList.contains("narrowed") && !table.classList.contains("shmoo");
      anyLeft ||= matches;
    }
    body.hidden = rows.every(row => row.hidden);
  }
  table.parentElement.hidden = columns.every(column => column.hidden);
  return anyLeft;
}

// The address has the filters, so that it can be passed on, and so that a reload keeps them.
function filtersChanged() {
  const address = new URL(location);
  for (const {name, value} of selects) value ? address.searchParams.set(name, value) : address.searchParams.delete(name);
  narrow();
  history.replaceState(history.state, "", address);
}

function filtersFromAddress() {
  const asked = new URLSearchParams(location.search), before = selects.map(select => select.value).join();
  for (const select of selects) {
    select.selectedIndex = Math.max(0, [...select.options].findIndex(option => option.value == asked.get(select.name)));
  }
  if (selects.map(select => select.value).join() != before) narrow();
}

function showOnly(tag) {
  for (const select of selects) {
    select.selectedIndex = Math.max(0, [...select.options].findIndex(option => option.dataset.tags == tag));
  }
  filtersChanged();
}

bar.hidden = !selects.length;
bar.addEventListener("change", filtersChanged);
addEventListener("popstate", filtersFromAddress);
document.addEventListener("click", event => {
  const source = event.target.closest("[data-only]"), link = event.target.closest("a[href^='#']");
  if (source) showOnly(source.dataset.only);
  // Firefox may follow a link as it resolved it before the filters changed, which would drop them from the address.
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    location.assign(new URL(link.hash, location));
  }
});
filtersFromAddress();
