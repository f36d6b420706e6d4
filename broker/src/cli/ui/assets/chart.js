// A chart of stacked bars. The pointer or the arrow keys choose a bar, whose figures are then written out.

import { el, fill } from "./dom.js";

const GRID_LINES = 4;
const MAX_LABELS = 5;

/**
 * @param {number} series
 * @param {Child} name
 */
export const swatch = (series, name) => el("span", { class: "key" }, el("i", { class: `series-${series}` }), name);

/**
 * Returns a round distance between the lines of a grid that reaches `highest`.
 * @param {number} highest
 */
function gridStep(highest) {
  const least = (highest || 1) / GRID_LINES;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 1.5, 2, 2.5, 3, 4, 5, 7.5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * @param {string} title
 * @param {{label: string, values: number[]}[]} bars each with a value for each series
 * @param {string[]} names of the series
 * @param {(value: number) => string} format
 */
export function chart(title, bars, names, format) {
  const totals = bars.map((bar) => bar.values.reduce((sum, value) => sum + value, 0));
  const step = gridStep(Math.max(...totals));
  const readout = el("div", { class: "readout", "aria-live": "polite" });

  let chosen = -1;
  /** @param {number} index of a bar, or -1 for the whole period */
  const choose = (index) => {
    chosen = index;
    columns.forEach((column, other) => column.classList.toggle("chosen", other === index));
    const shown = index < 0 ? bars : [bars[index]];
    const sums = names.map((_, series) => shown.reduce((sum, bar) => sum + bar.values[series], 0));
    const keys = names.map((name, series) => swatch(series, [el("bdi", {}, name), el("b", {}, format(sums[series]))]));
    fill(readout, el("span", { class: "faint" }, bars[index]?.label ?? "Whole period"), keys);
  };

  const labelEvery = Math.ceil(bars.length / MAX_LABELS);
  const columns = bars.map(({ label, values }, index) => {
    const pieces = values.map((value, series) => {
      const piece = el("i", { class: `series-${series}` });
      piece.style.height = `${(100 * value) / (step * GRID_LINES)}%`;
      return piece;
    });
    const isLabelled = (bars.length - 1 - index) % labelEvery === 0;
    const pointerenter = () => choose(index);
    return el("div", { class: "column", pointerenter }, pieces, isLabelled && el("span", {}, label));
  });

  /** @param {Event} event */
  const keydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[/** @type {KeyboardEvent} */ (event).key];
    if (move && !(/** @type {KeyboardEvent} */ (event).altKey)) {
      event.preventDefault();
      choose(chosen < 0 ? bars.length - 1 : Math.min(Math.max(chosen + move, 0), bars.length - 1));
    }
  };
  const reset = () => choose(-1);
  const description = `${title} over time. The left and right arrow keys read out each bar.`;
  const access = { tabindex: 0, role: "group", "aria-label": description };
  const plot = el("div", { class: "plot", ...access, keydown, pointerleave: reset, blur: reset }, columns);
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, line) => el("span", {}, format(step * line)));
  reset();
  return [el("div", { class: "chart" }, el("div", { class: "ticks", "aria-hidden": "true" }, ticks), plot), readout];
}
