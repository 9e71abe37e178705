// A line chart of the last few minutes. The drawing stretches to fit, so its labels are HTML.

import { HISTORY_MS } from "../metrics/monitor.js";
import { h, svg } from "./dom.js";
import { clock, duration } from "./format.js";
import { muted } from "./widgets.js";

/** @import { Point } from "../metrics/traffic.js" */
/** @typedef {{label: string, tone: string, of: (point: Point) => number | null}} Series */

const WIDTH = 300;
const HEIGHT = 100;

/**
 * The least round number that is not below `value`.
 *
 * @param {number} value
 * @param {number} base 1024 makes it round in KiB or MiB.
 */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 10, 100].flatMap((tens) => [1, 2, 4, 6, 8].map((step) => step * tens));
  return unit * (steps.find((step) => step * unit >= value) ?? base);
}

/**
 * A series as unbroken runs. It has a gap where it has no value, or where polling paused.
 *
 * @param {Point[]} points
 * @param {Series} series
 */
function runsOf(points, series) {
  /** @type {{atMs: number, value: number}[][]} */
  const runs = [];
  let lastMs = 0;
  for (const point of points) {
    const value = series.of(point);
    if (value === null) continue;
    if (point.sinceMs !== lastMs) runs.push([{ atMs: point.sinceMs, value }]);
    runs.at(-1)?.push({ atMs: point.atMs, value });
    lastMs = point.atMs;
  }
  return runs;
}

/**
 * @param {Point[]} points
 * @param {number} nowMs The legend shows the point of this time, and no reading if there is none.
 * @param {{series: Series[], format: (value: number) => string, base?: number}} options
 */
export function chart(points, nowMs, { series, format, base = 1000 }) {
  const last = points.find(({ atMs }) => atMs === nowMs);
  const values = series.flatMap(({ of }) => points.map((point) => of(point) ?? 0));
  const top = roundUp(Math.max(1, ...values), base);
  /** @param {number} atMs */
  const x = (atMs) => WIDTH * (1 - (nowMs - atMs) / HISTORY_MS);
  /** @type {(point: Point | undefined, series: Series) => string} */
  const reading = (point, { of }) => {
    const value = point ? of(point) : null;
    return value === null ? "–" : format(value);
  };

  const lines = series.toReversed().map((one) =>
    runsOf(points, one).map((run) => {
      const line = run
        .map(({ atMs, value }) => `${x(atMs)},${HEIGHT * (1 - value / top)}`)
        .join(" ");
      const area = `${line} ${x(run[run.length - 1].atMs)},${HEIGHT} ${x(run[0].atMs)},${HEIGHT}`;
      const shapes = [svg("polygon", { points: area }), svg("polyline", { points: line })];
      return svg("g", { class: one.tone }, shapes);
    }),
  );
  const tips = points.map((point) => {
    const text = [clock(point.atMs), ...series.map((one) => `${reading(point, one)} ${one.label}`)];
    const box = { x: x(point.sinceMs), width: x(point.atMs) - x(point.sinceMs), height: HEIGHT };
    return svg("rect", box, svg("title", {}, text.join("\n")));
  });
  const legend = series.map((one) =>
    h("p", { class: one.tone }, h("strong", {}, reading(last, one)), " ", muted(one.label)),
  );
  const frame = {
    viewBox: `0 -2 ${WIDTH} ${HEIGHT + 4}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  const grid = svg("path", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
  return h(
    "div",
    { class: "chart" },
    h("div", { class: "legend" }, legend),
    h("div", { class: "axis" }, format(top)),
    svg("svg", frame, grid, lines, tips),
    h("div", { class: "axis" }, muted(`${duration(HISTORY_MS)} ago`), muted("now")),
  );
}
