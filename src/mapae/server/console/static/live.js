// Keeps each `.live` element in sync with its run. The server renders all but the streamed text.
import { $, clearError, showError, lines, poll, send } from "./api.js";

const POLL_MS = 1500;
// A batch sends events faster than they can be drawn. Resting after a slow redraw leaves the server time to run it.
const SLOW_MS = 300;
const MAX_REST_MS = 5000;
const states = new WeakMap();

function stateOf(live) {
  if (!states.has(live)) states.set(live, { draft: "", drawn: Promise.resolve() });
  return states.get(live);
}

/** Redraws the element. Calls made during a redraw are merged into one further redraw. */
export function redraw(live) {
  const state = stateOf(live);
  if (!state.queued) {
    state.queued = true;
    state.drawn = state.drawn.catch(() => {}).then(async () => {
      if (state.took > SLOW_MS) await new Promise((done) => setTimeout(done, Math.min(3 * state.took, MAX_REST_MS)));
      state.queued = false;
      const began = performance.now();
      await draw(live);
      state.took = performance.now() - began;
    });
  }
  return state.drawn;
}

async function draw(live) {
  const { run, part, seq } = live.dataset;
  const response = await send(`/runs/${run}/part?${part}&after=${seq}`);
  if (response.status === 204) return;
  const html = await response.text();
  const before = [...live.querySelectorAll("[id]")];
  const focused = live.contains(document.activeElement) && document.activeElement;
  live.innerHTML = html;
  for (const old of before) {
    const now = document.getElementById(old.id) ?? {};
    for (const name of ["open", "hidden", "value"]) if (name in old) now[name] = old[name];
  }
  if (focused) (document.getElementById(focused.id) ?? live).focus({ preventScroll: true });
  Object.assign(live.dataset, $("data", live).dataset);
  $(".count").textContent = live.dataset.inbox;
  if (live.dataset.status !== "running") stateOf(live).draft = "";
  showDraft(live);
  live.dispatchEvent(new Event("drawn", { bubbles: true }));
}

function showDraft(live) {
  $(".draft", live)?.replaceChildren(stateOf(live).draft);
}

/** Follows the run until it ends or waits. `events` is an optional stream that is already open. */
export async function follow(live, events) {
  const state = stateOf(live);
  if (state.following) return;
  state.following = true;
  try {
    const { run, seq } = live.dataset;
    events ??= lines(await send(`/v1/runs/${run}/events?after=${seq}`));
    showLost(live);
    state.draft = ""; // every stream sends the answer from its start
    let drawing;
    for await (const event of events) {
      if (event.type === "tool_call" || event.withdrawn) state.draft = "";
      if (event.type === "delta") state.draft += event.text;
      else (drawing = redraw(live)).catch(() => {});
      showDraft(live);
    }
    await drawing;
  } catch (error) {
    showLost(live, error);
  } finally {
    state.following = false;
  }
}

/** Shows a lost connection once, and removes that notice when there is no `error` any more. */
function showLost(live, error) {
  const state = stateOf(live);
  if (error && state.lost?.status !== error.status) showError(live, error);
  if (!error && state.lost) clearError(live);
  state.lost = error;
}

/** Polls open runs and cards, to notice other people's decisions and to reconnect broken streams. */
export function watch() {
  for (const live of document.querySelectorAll('.live[data-status="running"]')) follow(live);
  const open = '.live[data-status="running"], .live[data-status="waiting"], .live:has(.card form)';
  poll(POLL_MS, () => Promise.all([...document.querySelectorAll(open)].map(refresh)));
}

async function refresh(live) {
  try {
    await redraw(live);
  } catch (error) {
    showLost(live, error);
    throw error;
  }
  showLost(live);
  if (live.dataset.status === "running") follow(live);
}
