// Half-written Markdown means something else than it soon will. This hides or completes it, so nothing flickers.

const FENCE = /^[ \t>]*(?:`{3,}|~{3,})/gm;
const ONLY_MARKERS = /(?<=^|\n)[ \t]*(?:[-*+=#>`~$]+|\d+[.)]?)[ \t]*$/;
const TABLE_WITHOUT_BODY = /(?<=^|\n\n|^[^|\n]*\n|\n[^|\n]*\n)\|[^\n]*(?:\n[-|: ]*)?$/;
const OPEN_LINK = /!?\[([^[\]\n]*)\]\([^)\s]*$/;

/**
 * @param {string} text
 * @returns {string} The same lines, but for the last one or two.
 */
export function closeIncomplete(text) {
  const inCode = (text.match(FENCE)?.length ?? 0) % 2 === 1;
  if (inCode) return text.replace(/\n[ \t]*[`~]{1,2}$/, "\n");
  return closeSpans(text.replace(TABLE_WITHOUT_BODY, "").replace(ONLY_MARKERS, "").replace(OPEN_LINK, "$1"));
}

/** @param {string} text */
function closeSpans(text) {
  const line = text.slice(text.lastIndexOf("\n") + 1);
  const outsideCode = line.replace(/`[^`]*`/g, "");
  if (outsideCode.includes("`")) return text.endsWith("`") ? text.slice(0, -1) : `${text}\``;
  if (outsideCode.split("**").length % 2 === 1) return text.replace(/(?<=\s)\*$/, "");
  const bare = text.replace(/[\s*]+$/, "");
  return /\*\*\s*$/.test(text) ? bare : `${bare}**`;
}
