// What buttons and forms do. Templates choose with `data-do`, `data-api` and `data-show`.
import { $, calm, complain, send } from "./api.js";
import { compose } from "./chat.js";
import { follow, redraw, watch } from "./live.js";

const root = document.documentElement;
const dialog = $("dialog");

function remember(name, value) {
  document.cookie = `mapae_${name}=${value}; path=/; max-age=31536000; samesite=lax`;
}

const actions = {
  language() {
    remember("language", root.lang === "ko" ? "en" : "ko");
    location.reload();
  },
  theme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    remember("theme", root.dataset.theme);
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

/** Sends the fields as JSON, then shows what came of it. */
async function change(form, fields) {
  const json = Object.fromEntries(fields);
  if ("done" in json) json.done = json.done === "true";
  const response = await send(form.dataset.api, { method: form.dataset.method ?? "POST", json });
  const live = form.closest(".live");
  if (live) await redraw(live).finally(() => void follow(live));
  else if (form.dataset.method === "DELETE") leave(await response.json());
  else location.reload();
}

/** From a deleted conversation to a new one, which names those that hold a copy of its memories. */
function leave({ copies_in }) {
  const query = new URLSearchParams(copies_in.map((name) => ["copy_in", name]));
  location.assign(query.size ? `/?${query}` : "/");
}

/** Opens the server's reply in the dialog. */
async function show(form, fields) {
  const body = new URLSearchParams(fields);
  const response = await (form.method === "post" ? send(form.action, { method: "POST", body }) : send(`${form.action}?${body}`));
  $("div", dialog).innerHTML = await response.text();
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-do]");
  if (button) actions[button.dataset.do](button);
  // A decided card folds up. The second half of a double click must not land on the next one.
  if (event.detail > 1 && event.target.closest(".card button")) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-api], [data-show]")) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (form.dataset.sure && !confirm(form.dataset.sure))) return;
  const live = form.closest(".live");
  const place = live ?? form.parentElement;
  form.ariaBusy = true;
  calm(place);
  try {
    await (form.dataset.api ? change : show)(form, new FormData(form, event.submitter));
  } catch (error) {
    if (live && error.status === 409) await redraw(live).catch(() => {});
    complain(place, error);
  } finally {
    form.ariaBusy = false;
  }
});

dialog.addEventListener("close", () => $("div", dialog).replaceChildren());
watch();
if ($("#composer")) compose($("#composer"));
