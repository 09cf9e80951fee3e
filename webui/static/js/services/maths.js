/** @type {Promise<typeof import("/static/built/maths.js")> | undefined} */
let loading;

function load() {
  const link = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "/static/built/maths.css" });
  const styled = new Promise((resolve) => {
    link.onload = link.onerror = resolve;
  });
  document.head.append(link);
  return import("/static/built/maths.js").finally(() => styled);
}

/**
 * Draws a formula into the element. A broken one is shown as it was written.
 * @param {HTMLElement} element
 * @param {string} tex
 * @param {boolean} displayMode
 */
export async function typeset(element, tex, displayMode) {
  loading ??= load();
  try {
    (await loading).render(tex, element, { displayMode, strict: false, trust: false, maxSize: 20 });
  } catch {
    element.textContent = tex;
  }
}
