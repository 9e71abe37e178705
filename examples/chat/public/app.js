// The page keeps no state of its own: it draws whatever the conversation's stream holds.

/**
 * One record of a conversation's stream. An answer's `offset` is the position just before it,
 * which is where a retry forks.
 * @typedef {{ type: "prompt", text: string }
 *   | { type: "answer", offset: string, retryOf?: string }
 *   | { type: "token", text: string }
 *   | { type: "done" }} ChatEvent
 */

/**
 * @param {string} selector
 * @param {ParentNode} [root]
 */
const find = (selector, root = document) =>
  /** @type {HTMLElement} */ (root.querySelector(selector));

const messages = find("#messages");
const status = find("#status");
const problem = find("#problem");
const form = /** @type {HTMLFormElement} */ (find("form"));
const input = /** @type {HTMLInputElement} */ (find("input"));
const send = /** @type {HTMLButtonElement} */ (find("#send"));

const streams = await (await fetch("/streams")).text();
const conversation = () => new URLSearchParams(location.search).get("c");

/** @type {EventSource | undefined} */
let source;

/** Replays the conversation that the address names, then follows it live. */
function follow() {
  source?.close();
  messages.replaceChildren();
  status.textContent = problem.textContent = "";
  const id = conversation();
  if (!id) return;

  // When the connection drops, the browser reconnects with the id of the last event it got, and
  // the node goes on from there.
  const events = new EventSource(`${streams}${encodeURIComponent(id)}?offset=-1&live=sse`);
  events.addEventListener("data", ({ data }) => JSON.parse(data).forEach(draw));
  events.addEventListener("open", () => {
    status.textContent = status.dataset.state = "live";
  });
  events.addEventListener("error", () => {
    const gaveUp = events.readyState === EventSource.CLOSED;
    status.textContent = status.dataset.state = gaveUp ? "offline" : "reconnecting";
    if (gaveUp) problem.textContent = "The node has no such conversation, or refused this page.";
  });
  source = events;
}

/** @param {ChatEvent} event */
function draw(event) {
  switch (event.type) {
    case "prompt":
      find(".text", addMessage("#prompt")).append(event.text);
      break;
    case "answer": {
      const message = addMessage("#answer");
      find(".retry", message).onclick = () => post("/retry", { offset: event.offset });
      const original = find(".original", message);
      if (event.retryOf) original.setAttribute("href", `?c=${encodeURIComponent(event.retryOf)}`);
      else original.remove();
      break;
    }
    case "token":
      find(".answer:last-child .text", messages).append(event.text);
      break;
    case "done":
      messages.lastElementChild?.removeAttribute("aria-busy");
      break;
  }
}

/** @param {string} template */
function addMessage(template) {
  // An answer that was cut off never got its "done".
  messages.lastElementChild?.removeAttribute("aria-busy");
  messages.append(/** @type {HTMLTemplateElement} */ (find(template)).content.cloneNode(true));
  return find(":scope > :last-child", messages);
}

/**
 * Asks the script to write, and moves to the conversation that it wrote to.
 * @param {"/ask" | "/retry"} path
 * @param {object} fields
 * @returns {Promise<boolean>} Whether it did.
 */
async function post(path, fields) {
  problem.textContent = "";
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ conversation: conversation(), ...fields }),
    });
    const reply = await response.text();
    if (!response.ok) throw new Error(reply);
    if (reply !== conversation()) {
      history.pushState(null, "", `?c=${reply}`);
      follow();
    }
    return true;
  } catch (error) {
    problem.textContent = /** @type {Error} */ (error).message;
    return false;
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  send.disabled = input.readOnly = true;
  if (await post("/ask", { text: input.value })) form.reset();
  send.disabled = input.readOnly = false;
});
addEventListener("popstate", follow);
follow();
send.disabled = false;
