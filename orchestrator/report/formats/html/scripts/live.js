// A live page reloads itself, puts the reader back where they were, and says when its driver has gone silent.
const banner = document.querySelector(".running"), before = history.state ?? {};
const SCROLLING = ".scroll, .log, aside", BUSY_MS = 2000, LONGEST_DELAY_MS = 60000;

// Rows come and go between reloads, so an element is named by the nearest id and its number there.
function nameOf(element, selector) {
  const parent = element.closest("[id]");
  return [parent.id, all(selector, parent).indexOf(element)];
}

function named([id, index], selector) {
  const parent = document.getElementById(id);
  return parent && index >= 0 ? all(selector, parent)[index] : parent;
}

function place() {
  const top = element => element.getBoundingClientRect().top;
  const marks = all("main section[id], main details[id]").filter(each => isShown(each) && top(each) < innerHeight / 2);
  const mark = scrollY ? marks.reduce((a, b) => top(b) >= top(a) ? b : a, marks[0]) : null;
  const inView = selector => all(`main :is(${selector}), aside:target, aside:target :is(${selector})`);
  return {
    y: scrollY,
    mark: mark && [mark.id, top(mark)],
    open: inView("details").filter(each => each.matches("details")).map(each => [nameOf(each, "details"), each.open]),
    sorted: all("th[aria-sort]").map(each => [nameOf(each, "th"), each.getAttribute("aria-sort")]),
    scrolled: inView(SCROLLING).filter(each => each.scrollLeft || each.scrollTop)
      .map(each => [nameOf(each, SCROLLING), each.scrollLeft, each.scrollTop]),
  };
}

function returnTo({y, mark, open, sorted, scrolled}) {
  for (const [name, isOpen] of open) named(name, "details")?.toggleAttribute("open", isOpen);
  for (const [name, direction] of sorted) if (named(name, "th")) sortTable(named(name, "th"), direction);
  for (const [name, left, top] of scrolled) named(name, SCROLLING)?.scrollTo(left, top);
  const element = mark && document.getElementById(mark[0]);
  scrollTo(0, element ? scrollY + element.getBoundingClientRect().top - mark[1] : y);
}

if (before.place) {
  returnTo(before.place);
  addEventListener("load", () => {  // only now is the drawer open, and the browser done with its own scrolling
    returnTo(before.place);
    history.replaceState(null, "");
    history.scrollRestoration = "auto";
  });
}

if (banner) {
  // A sign that has changed since the last load is fresh, even if this machine's clock is ahead of the driver's.
  const sign = document.getElementById("alive").textContent, loadedAt = Date.now();
  const signedAt = Math.min(loadedAt, Date.parse(sign.replace(" ", "T").replace(" UTC", "Z")));
  const heardAt = !before.sign ? signedAt : before.sign == sign ? before.heardAt : loadedAt;
  const isSilent = loadedAt - heardAt > 1000 * banner.dataset.silence;
  banner.hidden = isSilent;
  document.getElementById("silent").hidden = !isSilent;
  document.getElementById("silent-since").textContent = sign;

  let usedAt = 0;
  for (const kind of ["pointerdown", "keydown", "wheel", "touchmove"]) {
    addEventListener(kind, () => usedAt = Date.now(), {capture: true, passive: true});
  }
  const isChoosing = () => CSS.supports("selector(:open)") && document.querySelector("select:open");
  const reload = () => {
    const isBusy = Date.now() - usedAt < BUSY_MS || !getSelection().isCollapsed || isChoosing();
    if (isBusy && Date.now() - loadedAt < LONGEST_DELAY_MS) return setTimeout(reload, BUSY_MS / 4);
    history.scrollRestoration = "manual";
    history.replaceState({place: place(), sign, heardAt}, "");
    location.reload();
  };
  setTimeout(reload, 1000 * banner.dataset.refresh);
}
