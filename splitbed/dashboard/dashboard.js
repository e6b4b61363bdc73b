// Asks the server for whatever has changed, and puts it in place. The server does the waiting, and
// all the HTML comes from its templates, already escaped.
const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

const token = new URLSearchParams(location.search).get("token");
const slots = new Map();
const inView = new Set();
const viewer = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      inView[isIntersecting ? "add" : "delete"](target.dataset.name);
      // An undrawn chart that scrolls into view should not wait for the next update.
      if (isIntersecting && !target.dataset.stamp) request.abort();
    }
  },
  { rootMargin: "100px" },
);
let request = new AbortController();
let run = null;
let stamp = "";

function showNotice(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

// Replaces an element's content, and keeps its table's scroll position.
function fill(element, html) {
  const scrolled = element.querySelector(".scroll")?.scrollTop;
  element.innerHTML = html;
  if (scrolled) element.querySelector(".scroll")?.scrollTo(0, scrolled);
}

function arrange(layout) {
  const names = layout.map(([name]) => name);
  if (names.join() === [...slots.keys()].join()) return;
  const old = new Map(slots);
  slots.clear();
  for (const [name, wide] of layout) {
    const slot = old.get(name) ?? document.createElement("div");
    slot.className = wide ? "chart wide" : "chart";
    slot.dataset.name = name;
    slots.set(name, slot);
  }
  viewer.disconnect();
  inView.clear();
  byId("charts").replaceChildren(...slots.values());
  slots.forEach((slot) => viewer.observe(slot));
}

function show(update) {
  if (update.run !== run) {
    arrange([]);
    for (const part of document.querySelectorAll(".part")) part.replaceChildren();
  }
  ({ run, stamp } = update);
  document.title = `${update.title ?? "dashboard"} · splitbed`;
  showNotice(update.notice || (update.title ? "" : "Waiting for a run."));
  for (const [name, html] of Object.entries(update.parts)) fill(byId(`part-${name}`), html);
  arrange(update.layout);
  for (const [name, [drawn, round, html]] of Object.entries(update.charts)) {
    Object.assign(slots.get(name).dataset, { stamp: drawn, round });
    fill(slots.get(name), html);
  }
}

async function follow() {
  let closed = false;
  for (;;) {
    await pause(document.hidden ? 500 : 30);
    if (document.hidden) continue;
    const query = new URLSearchParams({ token, stamp });
    for (const name of inView) query.append("chart", `${name}:${slots.get(name)?.dataset.stamp ?? ""}`);
    request = new AbortController();
    try {
      const answer = await fetch(`update?${query}`, { signal: request.signal });
      if (answer.status === 403) return showNotice("Another dashboard now has this port. Open the address that it printed.");
      const update = await answer.json();
      show(update);
      closed = update.closing;
    } catch {
      if (request.signal.aborted) continue;
      if (!closed) showNotice("The dashboard has gone, so this page may be behind. When a run ends, its report.html is in its folder.");
      await pause(3000);
    }
  }
}

follow();
