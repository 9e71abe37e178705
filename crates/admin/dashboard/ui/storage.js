// One value in the browser's storage. Where that is blocked, it lasts as long as the page.

/**
 * @param {"localStorage" | "sessionStorage"} area
 * @param {string} key
 */
export function stored(area, key) {
  /** @type {string | null} */
  let value = null;
  try {
    value = window[area].getItem(key);
  } catch {}
  return {
    get: () => value,
    /** @param {string | null} next */
    set(next) {
      value = next;
      try {
        if (next === null) window[area].removeItem(key);
        else window[area].setItem(key, next);
      } catch {}
    },
  };
}
