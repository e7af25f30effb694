// Writing numbers, times and lists as text.

export const milliseconds = (ms) => (ms ? `${Number(ms.toPrecision(2)).toLocaleString("en")} ms` : "–");

/** Rounding never makes it look certain, or impossible. */
export function percent(share) {
  if (share == null) return "–";
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 1 - 1e-12 ? ">99%" : `${Math.round(100 * share)}%`;
}

/** A difference between two shares, in percentage points with a sign. */
export const points = (share) =>
  (100 * share).toLocaleString("en", { maximumFractionDigits: 1, signDisplay: "exceptZero" });
export const interval = (estimate) => `${percent(estimate.low)} to ${percent(estimate.high)}`;
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const lines = (text) => text.split("\n").filter((line) => line.trim());
export const quoted = (name) => `“${name}”`;
export const listed = (names) => new Intl.ListFormat("en-GB").format(names);
export const when = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** A count that begins a sentence, with the verb that agrees with it. */
export const countedThat = (number, noun, one, many) => `${counted(number, noun)} ${number === 1 ? one : many}`;
