// A drawer opens without a script, when its link is followed. This adds the keyboard, and the links to files.
const openDrawer = () => document.querySelector("aside:target");
let opener = null;

document.addEventListener("click", ({target}) => opener = target.closest("main a") ?? opener);
document.addEventListener("keydown", ({key}) => {
  if (key == "Escape" && openDrawer()) location.hash = "closed";
});
addEventListener("hashchange", () => {
  (openDrawer() ?? (location.hash == "#closed" ? opener : null))?.focus({preventScroll: true});
  document.querySelector("section:target > details:only-child")?.toggleAttribute("open", true);
});

// A page on disk may not read the files beside it, but it is told whether a preload has found one. The log is asked
// for as a font that nothing uses, so its text is never run or shown.
if (document.body.dataset.anyLog) {
  const probe = Object.assign(document.createElement("link"), {rel: "preload", as: "font"});
  probe.href = document.body.dataset.anyLog;
  probe.addEventListener("load", () => {
    for (const link of all("a[data-href]")) link.href = link.dataset.href;
    document.body.dataset.files = "beside";
  });
  probe.addEventListener("error", () => document.body.dataset.files = "absent");
  document.head.append(probe);
}
