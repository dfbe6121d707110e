import { h, svg } from "./dom.js";

/** Steps of the golden angle keep neighbouring colours apart, however many there are. */
export const colour = (index) => `oklch(var(--series-lightness) 0.16 ${(270 + index * 137.5) % 360})`;

export const swatch = (index) => h("span.swatch", { style: { background: colour(index) } });

export const bar = (share, tone) => h(".bar", h("div", { class: tone, style: { width: `${100 * share}%` } }));

/** The next number that makes a tidy end for an axis. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => unit * step >= value * 0.999);
}

export const tidy = (value) => String(Number(value.toPrecision(2)));

/** Lines of {name, values}, where null is a gap. The labels are HTML, so they do not shrink on a phone. */
export function lineChart(label, series, { from, to, low = 0, high, format = tidy, dots = false }) {
  const top = high ?? roundUp(Math.max(...series.flatMap(({ values }) => values.map((value) => value ?? 0))) || 1);
  const lines = series.map(({ values }, index) => {
    const place = (value, at) =>
      `${(100 * at) / Math.max(1, values.length - 1)} ${100 - (100 * (value - low)) / (top - low)}`;
    const path = (piece) => values.map((value, at) => (value == null ? "" : piece(place(value, at), at))).join("");
    const style = { stroke: colour(index) };
    return [
      svg("path.line", { style, d: path((point, at) => `${values[at - 1] == null ? "M" : "L"}${point}`) }),
      dots && svg("path.line.dots", { style, d: path((point) => `M${point}h0`) }),
    ];
  });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h(
    ".chart",
    h(
      ".y-axis",
      [top, (top + low) / 2, low].map((value) => h("small", format(value))),
    ),
    svg("svg", frame, svg("path.rule", { d: "M0 0h100M0 50h100M0 100h100" }), lines),
    h(".x-axis", h("small", from), h("small", to)),
    h(
      ".legend",
      series.map(({ name }, index) => name && h("small", swatch(index), name)),
    ),
  );
}

/** One pixel for each cell, which the browser smooths as it stretches: dark where cold, amber where hot. */
export function heatMap(rows) {
  const canvas = h("canvas.heat", {
    width: rows[0].length,
    height: rows.length,
    role: "img",
    "aria-label": "Heat map",
  });
  const pixel = (heat) => [10 + 245 * heat, 12 + 190 * heat ** 1.5, 45 * (1 - heat), 150 - 85 * heat];
  const pixels = new Uint8ClampedArray(rows.flat().flatMap(pixel));
  canvas.getContext("2d").putImageData(new ImageData(pixels, canvas.width), 0, 0);
  return canvas;
}
