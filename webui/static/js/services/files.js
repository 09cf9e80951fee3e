/**
 * @param {{ camera?: boolean }} [options] With `camera`, a phone takes a photo.
 * @returns {Promise<File[]>}
 */
export function pickFiles({ camera = false } = {}) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: !camera });
  if (camera) {
    input.accept = "image/*";
    input.setAttribute("capture", "environment");
  }
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

/** @param {string} url */
export function download(url) {
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
}
