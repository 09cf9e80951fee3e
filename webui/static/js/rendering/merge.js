// A three-way merge that drops nothing: where both sides rewrote the same words, it keeps both passages.

/** @type {(base: string, theirs: string, mine: string) => string} */
export function merge(base, theirs, mine) {
  const texts = [base, theirs, mine].map((text) => `${text}\n`.split(/(?<=\n)/));
  let starts = [0, 0, 0];
  const passagesUpTo = (/** @type {number[]} */ ends) => texts.map((all, n) => all.slice(starts[n], ends[n]).join(""));
  let merged = "";
  // Each line that neither side changed cuts the three texts at the same place.
  for (const [index, line] of texts[0].entries()) {
    const places = [index, texts[1].indexOf(line, starts[1]), texts[2].indexOf(line, starts[2])];
    if (!line.trim() || places.includes(-1)) continue;
    merged += mergePassage(passagesUpTo(places)) + line;
    starts = places.map((place) => place + 1);
  }
  return (merged + mergePassage(passagesUpTo([]))).replace(/\n$/, "");
}

/** @param {string[]} passages */
function mergePassage([base, theirs, mine]) {
  if (mine === base || mine === theirs) return theirs;
  if (theirs === base) return mine;
  const [first, last] = [theirs, mine].map((text) => change(base, text)).sort((a, b) => a.start - b.start);
  if (first.start < last.start && first.end <= last.start) {
    return (
      base.slice(0, first.start) + first.text + base.slice(first.end, last.start) + last.text + base.slice(last.end)
    );
  }
  if (first.start === last.start && first.end === last.end) {
    // One goes on from the other.
    if (last.text.startsWith(first.text)) return mine;
    if (first.text.startsWith(last.text)) return theirs;
  }
  return theirs.trim() ? theirs + mine : mine;
}

/**
 * The shortest span of `before` that, replaced with `text`, gives `after`.
 * @type {(before: string, after: string) => { start: number, end: number, text: string }}
 */
function change(before, after) {
  const shorter = Math.min(before.length, after.length);
  let [start, kept] = [0, 0];
  while (start < shorter && before[start] === after[start]) start++;
  while (start + kept < shorter && before.at(-1 - kept) === after.at(-1 - kept)) kept++;
  return { start, end: before.length - kept, text: after.slice(start, after.length - kept) };
}
