// Repeats a request: never two at once, and none while the tab is hidden.

/**
 * Runs `step` until `signal` aborts, with a pause after each run.
 *
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<void>} step It handles its own errors.
 * @returns {() => void} Asks for the next run to come without a pause.
 */
export function poll(signal, pauseMs, step) {
  let isDue = false;
  let wake = () => {};
  const hurry = () => {
    isDue = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  signal.addEventListener("abort", hurry);

  async function run() {
    while (!signal.aborted) {
      isDue = false;
      if (!document.hidden) await step();
      if (isDue) continue;
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, pauseMs);
        wake = () => resolve(clearTimeout(timer));
      });
    }
  }
  run();
  return hurry;
}

/**
 * Lets the parts of a page that ask at the same time share one request.
 *
 * @template T
 * @param {() => Promise<T>} load
 */
export function sharing(load) {
  /** @type {Promise<T> | undefined} */
  let asking;
  return () => {
    asking ??= load().finally(() => {
      asking = undefined;
    });
    return asking;
  };
}
