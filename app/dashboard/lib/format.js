export const percent = (share, digits = 0) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);

export const number = (value) => value.toLocaleString("en");

/** "1 shot", "2 classes". */
export function count(amount, noun) {
  const plural = noun.endsWith("s") ? `${noun}es` : `${noun}s`;
  return `${number(amount)} ${amount === 1 ? noun : plural}`;
}

export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const quoted = (name) => `“${name}”`;

/** The first few of many names. */
export function some(names, most, total = names.length) {
  const rest = total > most ? ` and ${number(total - most)} more` : "";
  return names.slice(0, most).join(", ") + rest;
}

/** Those of `parts` that are there, as one text. */
export const joined = (parts, between = " ") => parts.filter(Boolean).join(between);

/** The form in which a search compares names: without accents or capitals. */
export const searchable = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
