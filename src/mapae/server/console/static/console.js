// Handles the buttons and forms that templates mark with `data-do`, `data-api` and `data-show`.
import { $, clearError, showError, send } from "./api.js";
import { compose } from "./chat.js";
import { watchInbox } from "./inbox.js";
import { follow, redraw, watch } from "./live.js";

const root = document.documentElement;
const dialog = $("dialog");

function savePreference(name, value) {
  document.cookie = `mapae_${name}=${value}; path=/; max-age=31536000; samesite=lax`;
}

const actions = {
  language() {
    savePreference("language", root.lang === "ko" ? "en" : "ko");
    location.reload();
  },
  theme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    savePreference("theme", root.dataset.theme);
  },
  history(button) {
    button.ariaExpanded = button.ariaExpanded !== "true";
  },
  unfold(button) {
    const form = document.getElementById(button.getAttribute("aria-controls"));
    form.hidden = !form.hidden;
    button.ariaExpanded = !form.hidden;
    $("input", form).focus();
  },
  enlarge(button) {
    $("div", dialog).replaceChildren($("img", button).cloneNode());
    dialog.showModal();
  },
};

/** Sends the form's fields as JSON, then refreshes the run or the page. */
async function submitToApi(form, fields) {
  const json = Object.fromEntries(fields);
  if ("done" in json) json.done = json.done === "true";
  const response = await send(form.dataset.api, { method: form.dataset.method ?? "POST", json });
  const live = form.closest(".live");
  if (live) await redraw(live).finally(() => void follow(live));
  else if (form.closest("#history")) openNewChat(await response.json());
  else if (form.closest(".entry")) showMemoryChange(form, await response.json());
  else location.reload();
}

/** Updates one memory in place. A reload would discard what was typed into the others. */
function showMemoryChange(form, { value }) {
  if (form.elements.value) {
    form.elements.value.value = value;
    $("output", form).hidden = false;
    form.addEventListener("input", () => ($("output", form).hidden = true), { once: true });
  } else {
    form.closest(".entry").remove();
    if (!$(".entry")) location.reload();
  }
}

/** Opens a new chat after a deletion. It lists conversations that still hold copies of memories. */
function openNewChat({ copies_in }) {
  const query = new URLSearchParams(copies_in.map((name) => ["copy_in", name]));
  location.assign(query.size ? `/?${query}` : "/");
}

/** Fills a form with what is typed in another one, even if that has not been submitted. */
function copyFields(from, to) {
  for (const [name, value] of new FormData(from)) {
    if (to.elements[name]) to.elements[name].value = value;
  }
}

/** Opens the server's reply in the dialog. */
async function showInDialog(form, fields) {
  const body = new URLSearchParams(fields);
  const response = await (form.method === "post" ? send(form.action, { method: "POST", body }) : send(`${form.action}?${body}`));
  $("div", dialog).innerHTML = await response.text();
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-do]");
  if (button) actions[button.dataset.do](button);
  // A decided card collapses, so the second click of a double click could hit the next card.
  if (event.detail > 1 && event.target.closest(".card button")) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.dataset.fieldsFrom) copyFields(document.getElementById(form.dataset.fieldsFrom), form);
  if (!form.matches("[data-api], [data-show]")) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const live = form.closest(".live");
  const place = live ?? form.parentElement;
  form.ariaBusy = true;
  clearError(place);
  try {
    await (form.dataset.api ? submitToApi : showInDialog)(form, new FormData(form, event.submitter));
  } catch (error) {
    if (live && error.status === 409) await redraw(live).catch(() => {});
    showError(place, error);
  } finally {
    form.ariaBusy = false;
  }
});

dialog.addEventListener("close", () => $("div", dialog).replaceChildren());
watch();
watchInbox();
if ($("#composer")) compose($("#composer"));
