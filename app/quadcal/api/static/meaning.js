// Following labels from one version to another, where the server no longer has both.

/** Whether two versions have the same labels, with the same words where those are known. */
export const hasSameLabels = (first, second) =>
  JSON.stringify(first.label_words ?? first.labels) === JSON.stringify(second.label_words ?? second.labels);

/**
 * The names that `target` has for some labels of `source`, or null if there is any doubt. A label keeps its words
 * through a rename or a merge. A new label can take another's word, and a new fit can give a name other words, so
 * neither is trusted.
 */
export function namesIn(target, source, names) {
  if (!source.label_words) return target.kind === source.kind && hasSameLabels(target, source) ? names : null;
  const [known, theirs] = [new Set(Object.values(source.label_words).flat()), Object.entries(target.label_words)];
  if (target.kind !== source.kind || theirs.some(([, words]) => !words.some((word) => known.has(word)))) return null;
  const found = names.map((name) => {
    if (!source.labels.includes(name)) return target.labels.includes(name) ? null : name;
    const holders = theirs.filter(([, words]) => source.label_words[name].every((word) => words.includes(word)));
    const own = holders.length === 1 ? holders[0][0] : null;
    return own !== name && target.labels.includes(name) ? null : own;
  });
  return found.includes(null) ? null : [...new Set(found)];
}
