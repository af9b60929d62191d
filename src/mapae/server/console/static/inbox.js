// Keeps the inbox's list and the menu's count current.
import { $, clearError, poll, send, showError } from "./api.js";

const LIST_MS = 1000;
const COUNT_MS = 5000;

export function watchInbox() {
  if (!$(".count")) return;
  poll(COUNT_MS, showCount);
  const list = $("#inbox-list");
  if (!list) return;
  let version = "";
  poll(LIST_MS, async () => {
    try {
      const response = await send(`/inbox/list?${list.dataset.query}`, { headers: { "If-None-Match": version } });
      clearError(list);
      if (response.status === 304) return;
      const html = await response.text();
      version = response.headers.get("ETag");
      const focused = list.contains(document.activeElement) && document.activeElement.id;
      list.innerHTML = html;
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      await showCount();
    } catch (error) {
      if (!$(".failure", list)) showError(list, error);
      throw error;
    }
  });
}

async function showCount() {
  const count = await (await send("/inbox/count")).json();
  $(".count").textContent = count > 999 ? "999+" : count || "";
}
