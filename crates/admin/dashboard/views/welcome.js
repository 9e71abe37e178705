// What to type first, for a cluster with no streams.

import { session } from "../api/client.js";
import { h } from "../ui/dom.js";
import { button, toast } from "../ui/widgets.js";

/** @param {string} [address] Of the stream listener. */
export function welcome(address) {
  // It will be pasted into a shell, so an address with anything odd in it is left out.
  const isPlain = address && /^https?:\/\/[\w.:[\]-]+\/?$/.test(address);
  const commands = [
    isPlain && `export PICO_ENDPOINT='${address}'`,
    session.token && "pico auth login < your.token",
    "pico create /streams/orders --content-type text/plain",
    "seq 1 1000 | pico append /streams/orders --batch 100",
    "pico read /streams/orders",
  ]
    .filter(Boolean)
    .join("\n");
  const copy = () =>
    navigator.clipboard.writeText(commands).then(
      () => toast("Copied."),
      () => toast("The browser did not allow copying."),
    );
  return h(
    "div",
    { class: "welcome stack" },
    h("h3", {}, "No streams yet"),
    h("p", { class: "muted" }, "A stream is a named, append-only log. Make the first one:"),
    h("pre", {}, commands),
    isSecureContext && button("Copy commands", copy),
  );
}
