// The message box and the list of past conversations.
import { $, clearError, showError, lines, send } from "./api.js";
import { filePicker } from "./attach.js";
import { follow, redraw } from "./live.js";

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function compose(form) {
  const box = form.elements.message;
  // With this idempotency key, resending a message after a lost response returns the same run.
  let key = newKey();
  form.addEventListener("input", () => (key = newKey()));

  const files = filePicker(form, () => (key = newKey()));

  box.addEventListener("keydown", (event) => {
    // Ignore the Enter that completes a Hangul syllable. Safari reports it only as keyCode 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (box.readOnly || !box.value.trim() || $('.live[data-status="running"]')) return;
    box.readOnly = true;
    clearError(form);
    try {
      await ask(form, key, await files.upload());
      files.clear();
      box.value = "";
      key = newKey();
    } catch (error) {
      if (error.status === 404) files.forgetUploads();
      showError(form, error);
    } finally {
      box.readOnly = false;
    }
  });

  document.addEventListener("drawn", ({ target }) => {
    if (target.dataset.status !== "running") listConversations().catch(() => {});
  });
}

async function ask(form, key, files) {
  const json = { ...Object.fromEntries(new FormData(form)), files, conversation: form.dataset.conversation || null };
  const headers = { "Idempotency-Key": key };
  const events = lines(await send("/v1/agent/chat", { method: "POST", json, headers }));
  const { run, conversation } = (await events.next()).value;
  form.dataset.conversation = conversation;
  history.replaceState(null, "", `/conversations/${encodeURIComponent(conversation)}`);
  const live = $("#turn").content.firstElementChild.cloneNode(true);
  live.dataset.run = run;
  $(".welcome")?.remove();
  $(".thread").append(live);
  $(".scroll").scrollTop = 0;
  redraw(live).catch(() => {});
  follow(live, events);
}

async function listConversations() {
  const response = await send(`/history?${new URLSearchParams({ conversation: $("#composer").dataset.conversation })}`);
  $("#history").innerHTML = await response.text();
}
