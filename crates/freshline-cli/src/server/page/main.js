// Asks the server while someone is looking, and keeps the page up to date.

import { duration, el } from "./draw.js";
import * as views from "./views.js";

/** @import {Explanation, Fleet, Status} from "./views.js" */

const STATUS_EVERY = 2000;
/** Asking the other nodes writes to the change log. */
const FLEET_EVERY = 15_000;
const SAMPLES = 300;
const TOKEN = "freshline-token";

/** @type {Status | null} */
let status = null;
/** @type {Fleet | null} */
let fleet = null;
let paused = false;

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(id: string) => HTMLInputElement} */
const field = (id) => /** @type {HTMLInputElement} */ (part(id));
/** @type {(error: unknown) => string} */
const cause = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Replaces a section's content, unless it is the same or some of it is selected.
 * @type {(id: string, ...content: Node[]) => void}
 */
function show(id, ...content) {
  const [section, selection] = [part(id), getSelection()];
  const old = section.childNodes;
  const same = old.length === content.length && content.every((node, index) => node.isEqualNode(old[index]));
  const selected = selection?.isCollapsed === false && section.contains(selection.anchorNode);
  if (!same && !selected) section.replaceChildren(...content);
}

/** @type {(tone: string, text: string) => void} */
function setState(tone, text) {
  part("state").className = `badge ${tone}`;
  show("state", new Text(text));
}

/**
 * @param {string} path Relative, so that the page works under a proxy's prefix too.
 * @returns {Promise<unknown>}
 */
async function get(path) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(15_000) });
  const body = await response.json();
  if (response.ok) return body;
  if (body.error === "unauthorized" || body.error === "forbidden") {
    sessionStorage.removeItem(TOKEN);
    part("refused").textContent = token ? "That is not the admin token." : "";
    part("sign-in").hidden = false;
    part("report").hidden = true;
  }
  throw new Error(body.message);
}

function draw() {
  if (status === null) return;
  const { node } = status;
  const alarms = views.alarms(status, fleet);
  document.title = `${alarms.length ? `(${alarms.length}) ` : ""}Freshline · ${node.namespace}`;
  show("identity", new Text(`${node.namespace} · node ${node.id} · up for ${duration(node.uptime)}`));
  show("alarms", ...alarms);
  show("totals", ...views.totals(status));
  show("caches", ...views.caches(status, field("filter").value));
  show("nodes", views.nodes(node, fleet));
  show("subscribers", views.subscribers(status.subscribers));
  show("changes", views.changes(status.changes));
  show("invalidations", views.invalidations(status.invalidations));
  show("explain-cache", ...status.contracts.map(({ name }) => el("option", name)));
}

async function updateStatus() {
  try {
    const next = /** @type {Status} */ (await get(`v1/status?since=${status?.history.at(-1)?.at ?? 0}`));
    if (paused) return;
    // A restarted server is a new node, whose counts start again.
    const earlier = status?.node.id === next.node.id ? status.history : [];
    status = { ...next, history: [...earlier, ...next.history].slice(-SAMPLES) };
    part("report").hidden = false;
    setState("good", "live");
    draw();
  } catch (error) {
    const locked = !part("sign-in").hidden;
    setState(locked ? "quiet" : "bad", locked ? "locked" : "not live");
    show("alarms", ...(locked ? [] : [views.alarm("The server gave no report", cause(error))]));
  }
}

async function updateFleet() {
  try {
    fleet = /** @type {Fleet} */ (await get("v1/fleet"));
    show("asked", new Text(`Others as of ${new Date(fleet.at).toTimeString().slice(0, 8)}`));
  } catch (error) {
    fleet = null;
    show("asked", new Text(`Others could not be asked: ${cause(error)}`));
  }
  if (part("state").textContent === "live") draw();
}

/**
 * Runs `update` now and then, one run at a time, and only while the page is in view.
 * @type {(every: number, update: () => Promise<void>) => Promise<never>}
 */
async function repeat(every, update) {
  for (;;) {
    const wanted = !document.hidden && !paused && part("sign-in").hidden;
    if (wanted) await update();
    await new Promise((resolve) => setTimeout(resolve, wanted && part("sign-in").hidden ? every : 200));
  }
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, field("token").value.trim());
  field("token").value = "";
  part("sign-in").hidden = true;
});

part("pause").addEventListener("click", () => {
  paused = !paused;
  part("pause").textContent = paused ? "Resume" : "Pause";
  setState("warn", paused ? "paused" : "resuming");
});

part("filter").addEventListener("input", draw);

part("explain").addEventListener("submit", async (event) => {
  event.preventDefault();
  // A key is typed as the Redis protocol and the reports spell it: parts joined by colons, with %3A, %25 and %N.
  const key = field("explain-key").value;
  const read = (/** @type {string} */ text) => (text === "%N" ? null : text.replace(/%(3A|25)/gi, decodeURIComponent));
  const query = new URLSearchParams({ key: JSON.stringify(key === "" ? [] : key.split(":").map(read)) });
  try {
    const path = `v1/explain/${encodeURIComponent(field("explain-cache").value)}?${query}`;
    show("explanation", ...views.explanation(/** @type {Explanation} */ (await get(path))));
  } catch (error) {
    show("explanation", el("p.verdict.bad", cause(error)));
  }
});

repeat(STATUS_EVERY, updateStatus);
repeat(FLEET_EVERY, updateFleet);
