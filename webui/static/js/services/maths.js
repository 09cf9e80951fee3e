// KaTeX is fetched when first needed. It draws a few formulas at a time, so that many cannot hold up a frame.

const BUDGET_MS = 6;
// Each font that arrives makes the browser lay out the page again, so the usual ones come ahead of any formula.
const FONTS = ["1em KaTeX_Main", "italic 1em KaTeX_Math", "1em KaTeX_Size1"];

/** @type {Map<HTMLElement, { tex: string, displayMode: boolean }>} */
const waiting = new Map();
/** @type {Promise<typeof import("/static/built/maths.js") | null> | undefined} */
let loading;

const nextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

async function load() {
  const fonts = Promise.allSettled(FONTS.map((font) => document.fonts.load(font)));
  const katex = await import("/static/built/maths.js").catch(() => null);
  await fonts;
  await nextFrame();
  return katex;
}

async function drawWaiting() {
  loading ??= load();
  const katex = await loading;
  let started = performance.now();
  for (const [element, { tex, displayMode }] of waiting) {
    waiting.delete(element);
    try {
      katex?.render(tex, element, { displayMode, strict: false, trust: false, maxSize: 20 });
    } catch {
      element.textContent = tex;
    }
    if (waiting.size && performance.now() - started > BUDGET_MS) {
      await nextFrame();
      started = performance.now();
    }
  }
}

/**
 * Draws a formula into the element. Until then, or if it is broken, it is shown as it was written.
 * @param {HTMLElement} element
 * @param {string} tex
 * @param {boolean} displayMode
 */
export function typeset(element, tex, displayMode) {
  if (!element.firstElementChild) element.textContent = tex;
  if (!waiting.size) drawWaiting();
  waiting.set(element, { tex, displayMode });
}
