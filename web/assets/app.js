// Keeps a page current, and sends its forms without losing what was typed.

const POLL_MS = 1500;
const HIDDEN_POLL_MS = 20000;
const NOTICE_MS = 15000;

const $ = (selector, within = document) => within.querySelector(selector);
const parse = async (answer) => new DOMParser().parseFromString(await answer.text(), "text/html");
const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;

// Makes `old` look like `fresh`, and leaves focus, scrolling, open folds and typing alone.
function morph(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "SELECT") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // Moving an element would take its focus. So text is put around the elements, which stay.
  const spare = Map.groupBy([...old.children].filter((child) => child.role !== "alert").reverse(), keyOf);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.pop(), child]);
  const texts = [...old.childNodes].filter((child) => child.nodeType !== Node.ELEMENT_NODE);
  for (const gone of [...texts, ...[...spare.values()].flat()]) gone.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

function follow(change) {
  const log = $("[data-follow]");
  const wasAtEnd = log && log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

function showLiveStatus(state, text) {
  const status = $("#pulse");
  if (status && status.textContent !== text) Object.assign(status, { className: state, textContent: text });
}

// Marks the project that is pointed at, or else the one that the page is about, with all that it
// reads and all that reads it.
function highlight() {
  for (const graph of document.querySelectorAll(".graph")) {
    const chosen = graph.querySelectorAll("[data-chosen]");
    const node = $("a:hover", graph) ?? $("a:focus", graph) ?? (chosen.length === 1 ? chosen[0] : null);
    graph.classList.toggle("lit", node !== null);
    for (const item of graph.children) item.removeAttribute("class");
    if (!node) continue;
    node.classList.add("start");
    for (const [mark, near, far] of [["upstream", "to", "from"], ["downstream", "from", "to"]]) {
      const edges = Map.groupBy(graph.querySelectorAll("path"), (edge) => edge.dataset[near]);
      const reached = new Set([node.dataset.node]);
      for (const at of reached) {
        for (const edge of edges.get(at) ?? []) {
          edge.classList.add(mark);
          reached.add(edge.dataset[far]);
          $(`[data-node="${edge.dataset[far]}"]`, graph).classList.add(mark);
        }
      }
    }
  }
}

// A browser sends no anchor to the server, so the sign-in's links and form get it here.
function keepAnchor() {
  const next = $("#sign-in [name=next]");
  if (!next || !location.hash) return;
  next.value += location.hash;
  for (const link of document.querySelectorAll("#sign-in a")) link.search = new URLSearchParams({ next: next.value });
}

let generation = 0;
let shownAt;

async function refresh() {
  const asked = generation;
  const answer = await fetch(location.href, { headers: { "sluice-poll": "1" }, signal: AbortSignal.timeout(30000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  const page = await parse(answer);
  if (asked !== generation) return;
  // The visitor has been signed out, or may no longer see the page.
  if (answer.redirected || !answer.ok) return location.reload();
  if (!getSelection().isCollapsed) return showLiveStatus("warn", "Paused while text is selected");
  document.title = page.title;
  follow(() => morph($("main"), $("main", page)));
  highlight();
  // A notice tells how things stood just after an action, so it does not stay for long.
  if (performance.now() - shownAt > NOTICE_MS) $("#notice").replaceChildren();
  showLiveStatus("good", $("main[data-live]") ? "Live" : "");
}

let timer;
let isPolling = false;

async function poll() {
  if (isPolling) return;
  clearTimeout(timer);
  isPolling = true;
  const started = performance.now();
  if ($("main[data-live]")) await refresh().catch(() => showLiveStatus("bad", "Reconnecting"));
  isPolling = false;
  // A page that is slow to render is polled less often.
  timer = setTimeout(poll, Math.max(document.hidden ? HIDDEN_POLL_MS : POLL_MS, 5 * (performance.now() - started)));
}

function initPage() {
  shownAt = performance.now();
  keepAnchor();
  highlight();
  showLiveStatus("good", $("main[data-live]") ? "Live" : "");
  const log = $("[data-follow]");
  if (log) log.scrollTop = log.scrollHeight;
}

async function send(form) {
  const answer = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  // A sign-in may lead on to an anchor, or to a log or a download, which is not an HTML page.
  if (answer.ok && form.closest("#sign-in")) return location.assign(answer.url + location.hash);
  const page = await parse(answer);
  if (!answer.ok) throw new Error($("#error", page)?.textContent ?? `Sluice answered ${answer.status}.`);
  generation += 1;
  history.replaceState(null, "", answer.url);
  document.title = page.title;
  document.body.replaceWith(page.body);
  scrollTo(0, 0);
  initPage();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  $("[role=alert]", form)?.remove();
  await send(form).catch((error) => {
    const textContent = error instanceof TypeError ? "Sluice cannot be reached. Try again." : error.message;
    form.append(Object.assign(document.createElement("p"), { role: "alert", className: "banner bad", textContent }));
  });
  form.ariaBusy = null;
});

document.addEventListener("click", (event) => {
  for (const open of document.querySelectorAll(".pop[open]")) open.open = open.contains(event.target);
});

document.addEventListener("keydown", (event) => {
  const open = $(".pop[open]");
  if (event.key !== "Escape" || !open) return;
  open.open = false;
  $("summary", open).focus();
});

document.addEventListener("toggle", ({ target }) => target.matches(".pop[open]") && $("input[required]", target)?.focus(), true);
for (const kind of ["pointerover", "pointerout", "focusin", "focusout"]) {
  document.addEventListener(kind, ({ target }) => target.closest?.(".graph") && requestAnimationFrame(highlight));
}
document.addEventListener("visibilitychange", () => document.hidden || poll());
initPage();
timer = setTimeout(poll, POLL_MS);
