// The dialog that trims a partition. It removes no more than it has said that it would.

import { request } from "../api/client.js";
import { getFrom } from "../records/reader.js";
import { h, patch } from "../ui/dom.js";
import { plural, sentence } from "../ui/format.js";
import { ask, field, input } from "../ui/forms.js";
import { notice, toast } from "../ui/widgets.js";
import { place } from "./stream-actions.js";

/** @import { TrimPreview } from "../api/types.js" */
/** @import { Target } from "./stream-actions.js" */

/** A count reads records, so it waits for a pause in the typing. */
const TYPING_PAUSE_MS = 200;

/**
 * @param {number} before
 * @param {TrimPreview} preview
 */
const takesAll = (before, { startOffset, nextOffset }) =>
  before >= nextOffset && startOffset < nextOffset;

/**
 * @param {number} before
 * @param {TrimPreview} preview
 */
function forecast(before, preview) {
  const { records, exact, startOffset, nextOffset } = preview;
  if (startOffset === nextOffset) return "The partition holds no records.";
  const holds = `The partition has offsets ${startOffset} to ${nextOffset - 1}.`;
  const amount = `${exact ? "" : "Up to "}${plural(records, "record")} will be removed.`;
  if (!takesAll(before, preview)) return `${holds} ${amount}`;
  const past = before > nextOffset ? `Offset ${before} is past the end. ` : "";
  return notice("bad", h("strong", {}, `${past}This removes every record. `), `${holds} ${amount}`);
}

/** @param {Target} target */
export function askToTrim(target) {
  const { signal, streamId } = target;
  const limits = { min: 0, max: Number.MAX_SAFE_INTEGER };
  const first = input("before", { type: "number", ...limits, required: true });
  const outcome = h("div", { role: "status" });
  const consent = input("consent", { type: "checkbox" });
  const consentField = h("label", { class: "consent", hidden: true }, consent, "Remove them all");
  /** @type {{before: number, preview: TrimPreview} | undefined} What `outcome` shows. */
  let shown;
  let timer = 0;

  /** @param {number} before */
  async function count(before) {
    /** @type {TrimPreview} */
    const preview = await getFrom(target, "trim", signal, { before });
    if (before === Number(first.value)) {
      shown = { before, preview };
      patch(outcome, forecast(before, preview));
      consentField.hidden = !takesAll(before, preview);
    }
    return preview;
  }

  function recount() {
    clearTimeout(timer);
    [shown, consent.checked, consentField.hidden] = [undefined, false, true];
    const isValid = first.value === "" || first.validity.valid;
    patch(outcome, isValid ? "Counting…" : "An offset is a whole number.");
    const fail = (/** @type {unknown} */ error) =>
      patch(outcome, notice("warn", "The records could not be counted. ", sentence(error)));
    if (!isValid) return;
    timer = window.setTimeout(() => count(Number(first.value)).catch(fail), TYPING_PAUSE_MS);
  }

  first.oninput = recount;
  recount();
  ask(signal, {
    title: "Trim records",
    verb: "Trim",
    destroys: true,
    body: [
      h("p", {}, "Earlier records are removed from ", place(target), ". This cannot be undone."),
      field("First offset to keep", first),
      outcome,
      consentField,
    ],
    async action(values) {
      clearTimeout(timer);
      const before = Number(values.before);
      const preview = shown?.before === before ? shown.preview : await count(before);
      if (takesAll(before, preview) && !values.consent) {
        throw new Error("nothing was removed; to remove every record, tick the box");
      }
      // Records that came after the count stay.
      const body = { before: Math.min(before, preview.nextOffset) };
      const reply = await request("POST", `${target.path}/trim`, { body, query: { streamId } });
      toast(`Trimmed. The partition now starts at offset ${reply.startOffset}.`);
      target.onChange();
    },
  });
}
