// Sends requests to the server and displays their errors.

export const $ = (selector, within = document) => within.querySelector(selector);

/** Sends a request. On failure it throws an error whose `status` is 0 if there was no response. */
export async function send(url, { method = "GET", json, body, headers = {} } = {}) {
  headers = { "X-CSRF-Token": document.body.dataset.csrf, ...headers };
  if (json) headers["Content-Type"] = "application/json";
  const response = await fetch(url, { method, headers, body: json ? JSON.stringify(json) : body })
    .catch(() => { throw Object.assign(new Error(), { status: 0 }); });
  if (response.ok || response.status === 304) return response;
  const reply = await response.json().catch(() => ({}));
  throw Object.assign(new Error(reply.error?.message), { status: response.status, explanation: reply.error?.cause?.text });
}

/** Repeats `job` while the page is visible, one call at a time, until the session ends. */
export async function poll(milliseconds, job) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    if (document.hidden) continue;
    try {
      await job();
    } catch (error) {
      if (error.status === 401) return showSessionEnded(error);
    }
  }
}

function showSessionEnded(error) {
  if (!$(".failure a:not([hidden])")) showError($("#session"), error);
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n");
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

export function showError(place, { status = 0, message, explanation }) {
  const note = $("#failure").content.firstElementChild.cloneNode(true);
  const words = (code) => $(`[data-code="${code}"]`, note);
  const title = explanation ? $(".cause", note) : words(status) ?? words(status < 500 ? 400 : 500);
  title.hidden = false;
  if (explanation) title.textContent = explanation;
  else if (message && status > 0 && status !== 401) {
    $("details", note).hidden = false;
    $("p", note).textContent = message;
  }
  // Without a session, this page's own address shows the sign-in page.
  if (status === 401) Object.assign($("a", note), { hidden: false, href: location.pathname + location.search });
  clearError(place);
  place.append(note);
  note.scrollIntoView({ block: "nearest" });
}

export function clearError(place) {
  $(":scope > .failure", place)?.remove();
}
