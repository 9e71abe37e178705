// Prometheus's text format, and the arithmetic on it.

/** @typedef {{name: string, labels: Record<string, string>, value: number}} Sample */
/** @typedef {Map<string, Sample>} Scrape Its keys are the series as written, labels included. */

const LINE = /^((\w+)(?:\{(.*)\})?) (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/** @param {string} text */
const unescaped = (text) => text.replace(/\\(.)/g, (_, next) => (next === "n" ? "\n" : next));

/** @param {string} text */
export function parse(text) {
  /** @type {Scrape} */
  const scrape = new Map();
  for (const line of text.split("\n")) {
    const [, series, name, labelText = "", value] = LINE.exec(line) ?? [];
    if (!series) continue;
    const pairs = [...labelText.matchAll(LABEL)].map(([, key, text]) => [key, unescaped(text)]);
    scrape.set(series, { name, labels: Object.fromEntries(pairs), value: Number(value) });
  }
  return scrape;
}

/**
 * @param {Iterable<Sample>} samples
 * @param {string} name
 */
export const named = (samples, name) => [...samples].filter((sample) => sample.name === name);

/**
 * @param {Iterable<Sample>} samples
 * @param {string} name
 * @param {(labels: Sample["labels"]) => boolean} isWanted
 */
export function sum(samples, name, isWanted = () => true) {
  const wanted = named(samples, name).filter(({ labels }) => isWanted(labels));
  return wanted.reduce((total, { value }) => total + value, 0);
}

/**
 * How fast each counter of one node rose, per second. There is no telling across a restart.
 *
 * @param {Scrape} before
 * @param {Scrape} after
 * @param {number} seconds
 * @returns {Sample[]}
 */
export function rates(before, after, seconds) {
  const counters = [...after].filter(([, { name }]) => /_(total|bucket|count)$/.test(name));
  const rises = counters.map(([series, sample]) => {
    return { ...sample, value: (sample.value - (before.get(series)?.value ?? 0)) / seconds };
  });
  return rises.some(({ value }) => value < 0) ? [] : rises;
}

/**
 * Interpolates within a bucket, as Prometheus does. Null if nothing was counted.
 *
 * @param {Sample[]} buckets Those of any number of histograms, which are added up.
 * @param {number} fraction
 */
export function quantile(buckets, fraction) {
  /** @type {Map<number, number>} */
  const counts = new Map();
  for (const { labels, value } of buckets) {
    const bound = labels.le === "+Inf" ? Infinity : Number(labels.le);
    counts.set(bound, (counts.get(bound) ?? 0) + value);
  }
  const rank = fraction * (counts.get(Infinity) ?? 0);
  if (rank === 0) return null;
  let [lower, below] = [0, 0];
  for (const [upper, count] of [...counts].sort(([one], [other]) => one - other)) {
    if (upper === Infinity) break;
    if (count >= rank) return lower + ((upper - lower) * (rank - below)) / (count - below);
    [lower, below] = [upper, count];
  }
  return lower;
}
