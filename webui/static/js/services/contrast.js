// Cards are written for one theme, mostly a dark one, so their text can vanish in another.

const LEAST_CONTRAST = 3;
const COLOUR = /(?:rgba?|color|oklch|oklab|lab|lch)\([^()]*\)/;

/** @type {OffscreenCanvasRenderingContext2D | undefined} */
let pixel;

/** @param {string[]} layers Colours, painted one over another. */
function luminance(layers) {
  pixel ??= /** @type {OffscreenCanvasRenderingContext2D} */ (
    new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true })
  );
  for (const colour of layers) {
    pixel.fillStyle = colour;
    pixel.fillRect(0, 0, 1, 1);
  }
  const [red, green, blue] = Array.from(pixel.getImageData(0, 0, 1, 1).data, (value) => (value / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

/**
 * Sets `data-ink` on each element whose text cannot be read against what is behind it, to the ink that can.
 * @param {Element} element
 * @param {string[]} [behind]
 */
export function markUnreadable(element, behind = [getComputedStyle(document.body).backgroundColor]) {
  element.removeAttribute("data-ink");
  const { color, backgroundColor, backgroundImage, backgroundClip } = getComputedStyle(element);
  if (backgroundClip === "text") return;
  const layers = [...behind, backgroundColor, ...(COLOUR.exec(backgroundImage) ?? [])];
  if ([...element.childNodes].some((node) => node instanceof Text && node.data.trim())) {
    const [ground, ink] = [luminance(layers) + 0.05, luminance([...layers, color]) + 0.05];
    const contrast = Math.max(ground / ink, ink / ground);
    if (contrast < LEAST_CONTRAST) element.setAttribute("data-ink", ground < 0.23 ? "light" : "dark");
  }
  for (const child of element.children) markUnreadable(child, layers);
}
