// Keeps an open page up to date, and shows that one is loading. Every page also works without it.

const content = /** @type {HTMLElement} */ (document.getElementById("content"));
const connection = /** @type {HTMLElement} */ (document.getElementById("connection"));
const retryMs = 1000;
// The server sends something at least every 20 s.
const silenceMs = 30000;

/**
 * Makes the children of `old` equal those of `fresh`, keeping what has not changed, and so the focus,
 * the selection and typed text. An element is never turned into one with another id.
 * @param {Element} old
 * @param {ParentNode} fresh
 */
function patchChildren(old, fresh) {
  /** @type {(node: Node) => string} */
  const idOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";
  const byID = new Map([...old.children].filter(idOf).map((child) => [idOf(child), child]));
  let next = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const alike = next && !idOf(next) && next.nodeName === wanted.nodeName ? next : undefined;
    const kept = idOf(wanted) ? byID.get(idOf(wanted)) : alike;
    byID.delete(idOf(wanted));
    if (!kept || kept.parentNode !== old) {
      old.insertBefore(wanted, next);
      continue;
    }
    while (next && next !== kept) next = drop(next);
    patch(kept, wanted);
    next = kept.nextSibling;
  }
  while (next) next = drop(next);
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null} the node that followed it
 */
function drop(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

/** @type {EventSource | undefined} */
let source;
let timer = 0;

function disconnect() {
  clearTimeout(timer);
  source?.close();
}

/** @param {string} why is "" while the page is live */
function showStale(why) {
  content.dataset.live = why ? "stale" : "live";
  connection.textContent = why && `Not up to date. ${why}`;
}

/** @param {number} ms */
function reconnectIn(ms) {
  clearTimeout(timer);
  timer = setTimeout(connect, ms);
}

// A hidden tab lets go, since a browser allows only six connections to one host.
function connect() {
  disconnect();
  if (document.hidden) return;
  const stream = (source = new EventSource(location.href));
  let reason = "";
  reconnectIn(silenceMs);
  /** @type {(name: string, handle: (data: string) => void) => void} */
  const on = (name, handle) =>
    stream.addEventListener(name, (event) => {
      reconnectIn(silenceMs);
      handle(JSON.parse(event.data));
    });
  on("content", (html) => {
    const fresh = document.createElement("template");
    fresh.innerHTML = html;
    patchChildren(content, fresh.content);
    showStale((reason = ""));
  });
  on("stale", (why) => showStale((reason = why)));
  on("ping", () => {});
  on("logout", () => location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`));
  // The browser's own retries end for good at a proxy's error page.
  stream.onerror = () => {
    stream.close();
    if (!content.ariaBusy) showStale(reason || "Ferry does not answer; trying again…");
    reconnectIn(retryMs);
  };
}

/** @param {boolean} loading */
function showLoading(loading) {
  content.ariaBusy = loading ? "true" : null;
  connection.textContent = loading ? "Loading…" : "";
}

if ("live" in content.dataset) {
  document.addEventListener("visibilitychange", connect);
  connect();
}

// A page that arrives at once needs no sign.
const patienceMs = 300;
let loadingTimer = 0;
addEventListener("beforeunload", () => (loadingTimer = setTimeout(showLoading, patienceMs, true)));
addEventListener("pageshow", () => {
  clearTimeout(loadingTimer);
  if (content.ariaBusy) showLoading(false);
});

// A plan's button starts what was planned, so it goes when the terms are edited.
document.getElementById("terms")?.addEventListener("input", () => document.getElementById("plan")?.setAttribute("hidden", ""));
