// What a stranger's HTML and CSS may keep. Nothing that is listed here can run a script, fetch or leave its box.

const words = (/** @type {string} */ text) => new Set(text.split(/\s+/));

export const TAGS = words(`a abbr article aside b bdi big blockquote br button caption center cite code col colgroup
  dd del details div dl dt em fieldset figcaption figure font footer h1 h2 h3 h4 h5 h6 header hr i img input ins kbd
  label legend li mark meter ol p pre progress q rp rt ruby s section small span strike strong sub summary sup table
  tbody td tfoot th thead tr tt u ul wbr svg g circle ellipse line path polygon polyline rect text`);

/** Any other element gives way to its content. That of these is not for reading. */
export const DROPPED = words("script style template title noscript noembed noframes iframe object textarea select");

const ATTRIBUTES = words(`align alt aria-hidden aria-label bgcolor border cellpadding cellspacing checked class color
  colspan dir face for height high id lang low max min name open optimum rowspan size start style title valign value
  width viewBox cx cy d fill opacity points r rx ry stroke stroke-dasharray stroke-dashoffset stroke-linecap
  stroke-width text-anchor transform x x1 x2 y y1 y2`);
const READ_AS_CSS = words("style fill stroke");

const ESCAPE = /\\([\da-f]{1,6})\s?|\\/gi;
const FETCHING = /(?:url|src|image|image-set)\(|@import/gi;

/**
 * Renames whatever could fetch, so that the browser drops its declaration. An escape could spell such a name, so only
 * those of characters beyond ASCII are kept, as the characters.
 * @param {string} css
 */
export function sanitizeCss(css) {
  const plain = css.replace(ESCAPE, (_, digits) => {
    const code = Number.parseInt(digits, 16);
    return code > 0x7f && code <= 0x10ffff ? String.fromCodePoint(code) : "";
  });
  return plain.replace(FETCHING, (name) => (name.endsWith("(") ? "refused(" : "@refused"));
}

/**
 * @param {Element} element
 * @returns {Record<string, string>}
 */
export function safeAttributes(element) {
  const kept = [...element.attributes].filter(({ name }) => ATTRIBUTES.has(name));
  return Object.fromEntries(kept.map(({ name, value }) => [name, READ_AS_CSS.has(name) ? sanitizeCss(value) : value]));
}
