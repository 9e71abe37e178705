// Light or dark: the system's choice, until the user makes the other one.

import { stored } from "./storage.js";

/** @param {HTMLElement} toggle */
export function startTheme(toggle) {
  const choice = stored("localStorage", "pico.theme");
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const system = () => (systemIsDark.matches ? "dark" : "light");
  const other = () => ((choice.get() ?? system()) === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = choice.get() ?? system();
    toggle.textContent = other() === "dark" ? "Dark" : "Light";
    toggle.ariaLabel = `${toggle.textContent} theme`;
  }
  toggle.onclick = () => {
    choice.set(other() === system() ? null : other());
    apply();
  };
  systemIsDark.onchange = apply;
  apply();
}
