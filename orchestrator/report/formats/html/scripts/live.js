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

const topOf = element => element.getBoundingClientRect().top;

// A selector for what the reader is looking at: the link whose drawer is open, or else the part at mid-screen.
function landmark() {
  const toDrawer = `a[href='#${openDrawer()?.id}']`;
  const link = all(`main ${toDrawer}`).find(each => each.checkVisibility() && topOf(each) > 0 && topOf(each) < innerHeight);
  if (link) return `#${link.closest("[id]").id} ${toDrawer}`;
  const parts = all("main :is(section, details)[id]").filter(each => isShown(each) && topOf(each) < innerHeight / 2);
  return parts.length ? `#${parts.reduce((a, b) => topOf(b) >= topOf(a) ? b : a).id}` : null;
}

function place() {
  const mark = scrollY ? landmark() : null;
  const inView = selector => all(selector).filter(each => each.closest("main, aside:target"));
  return {
    y: scrollY,
    mark: mark && [mark, topOf(document.querySelector(mark))],
    open: inView("details").map(each => [nameOf(each, "details"), each.open]),
    sorted: all("th[aria-sort]").map(each => [nameOf(each, "th"), each.getAttribute("aria-sort")]),
    scrolled: inView(SCROLLING).filter(each => each.scrollLeft || each.scrollTop)
      .map(each => [nameOf(each, SCROLLING), each.scrollLeft, each.scrollTop]),
  };
}

function returnTo({y, mark, open, sorted, scrolled}) {
  for (const [name, isOpen] of open) named(name, "details")?.toggleAttribute("open", isOpen);
  for (const [name, direction] of sorted) if (named(name, "th")) sortTable(named(name, "th"), direction);
  for (const [name, left, top] of scrolled) named(name, SCROLLING)?.scrollTo(left, top);
  const element = mark && document.querySelector(mark[0]);
  scrollTo(0, element ? scrollY + topOf(element) - mark[1] : y);
}

if (before.place) {
  returnTo(before.place);
  // Only after the load is the drawer open, and the browser done with its own scrolling.
  addEventListener("load", () => setTimeout(() => {
    returnTo(before.place);
    history.replaceState(null, "");
    history.scrollRestoration = "auto";
  }));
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
  addEventListener("load", () => setTimeout(reload, 1000 * banner.dataset.refresh));
}
