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

/**
 * Lines of {name, values}, where null is a gap. `mark` draws a dashed line at that share of the width.
 * The labels are HTML, so they do not shrink on a phone.
 */
export function lineChart(label, series, { from, to, low = 0, high, format = tidy, dots = false, mark }) {
  const largest = Math.max(...series.flatMap(({ values }) => values.map((value) => value ?? 0)));
  const top = high ?? roundUp(largest || 1);

  function line({ values }, index) {
    let stroke = "";
    let marks = "";
    values.forEach((value, at) => {
      if (value == null) return;
      const x = (100 * at) / Math.max(1, values.length - 1);
      const y = 100 - (100 * (value - low)) / (top - low);
      stroke += `${values[at - 1] == null ? "M" : "L"}${x} ${y}`;
      marks += `M${x} ${y}h0`;
    });
    const style = { stroke: colour(index) };
    return [svg("path.line", { style, d: stroke }), dots && svg("path.line.dots", { style, d: marks })];
  }

  const ticks = [top, (top + low) / 2, low].map((value) => h("small", format(value)));
  const names = series.map(({ name }, index) => name && h("small", swatch(index), name));
  const marker = mark !== undefined && svg("path.mark", { d: `M${100 * mark} 0v100` });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h(
    ".chart",
    h(".y-axis", ticks),
    svg("svg", frame, svg("path.rule", { d: "M0 0h100M0 50h100M0 100h100" }), marker, series.map(line)),
    h(".x-axis", h("small", from), h("small", to)),
    h(".legend", names),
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
