// The token prompt.

import { request, session, statusOf } from "../api/client.js";
import { h } from "../ui/dom.js";
import { field, form, input, submit } from "../ui/forms.js";
import { muted } from "../ui/widgets.js";

/**
 * @param {boolean} wasRefused Whether a token that had worked no longer does.
 * @param {() => void} proceed
 */
export function signInView(wasRefused, proceed) {
  /** @param {import("../ui/forms.js").Values} values */
  async function signIn(values) {
    const token = values.token.trim();
    const refusal = new Error("that token was not accepted");
    if (!/^[!-~]+$/.test(token)) throw refusal;
    await request("GET", "/rights", { token }).catch((error) => {
      // A 403 is for a good token that may do nothing.
      if (statusOf(error) !== 403) throw statusOf(error) === 401 ? refusal : error;
    });
    session.token = token;
    proceed();
  }
  const why = wasRefused
    ? "Your token has expired or was revoked."
    : "This cluster asks for a token.";
  return form(
    "card stack sign-in",
    signIn,
    h("h1", {}, "Sign in"),
    h("p", {}, why),
    field("Token", input("token", { type: "password", required: true })),
    submit("Sign in", "primary"),
    muted("It needs the audience ", h("code", {}, "admin"), ", and is kept only in this tab."),
  );
}
