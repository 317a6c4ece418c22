// A click on a column's name sorts its table, a second reverses it, and a third brings back the page's own order.
const SIZES = {k: 1e3, M: 1e6, G: 1e9, T: 1e12};
const NUMBER = /[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?([kMGT])?(?![\w.])/;
const collator = new Intl.Collator("en", {numeric: true});
const ownOrder = new Map();

// Reads 1,200 and 3.3M and -12% and "< 1 in 347k". NaN where the text does not begin with a number.
function amountOf(text) {
  const [, rate, rest] = text.match(/^[<> ]*(1 in )?(.*)/), found = rest.match(NUMBER);
  if (found?.index !== 0) return NaN;
  const amount = parseFloat(found[0].replaceAll(",", "")) * (SIZES[found[1]] ?? 1);
  return rate ? 1 / amount : amount;
}

function sortTable(heading, direction) {
  const table = heading.closest("table"), body = table.tBodies[0], sign = direction == "descending" ? -1 : 1;
  if (!ownOrder.has(table)) ownOrder.set(table, [...body.rows]);
  const entries = ownOrder.get(table).map(row => {
    const text = row.cells[heading.cellIndex].textContent.trim(), amount = amountOf(text);
    // Whichever way it goes, numbers come first and blanks last. "3,100" inside words is one number.
    const rank = ["", "-"].includes(text) ? 2 : Number(isNaN(amount));
    return {row, rank, amount, text: text.replace(/(\d),(?=\d{3})/g, "$1")};
  });
  all("th", table).forEach(each => each.removeAttribute("aria-sort"));
  if (direction) {
    heading.setAttribute("aria-sort", direction);
    entries.sort((a, b) => a.rank - b.rank || sign * (a.amount - b.amount || collator.compare(a.text, b.text)));
  }
  body.append(...entries.map(entry => entry.row));
}

for (const heading of all("main .plain thead th")) {
  if (heading.closest("table").tBodies[0].rows.length < 2) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const next = {ascending: "descending", descending: ""}[heading.getAttribute("aria-sort")] ?? "ascending";
    sortTable(heading, next);
  });
}
