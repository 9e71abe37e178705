// Names and records are other people's text, which must not be able to pass for something else.

/** Characters that reorder their neighbours or take no room, but for tabs and line feeds. */
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;

/** Spells those out, as in `‹U+202E›`. @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (character) => {
    return `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
  });
}
