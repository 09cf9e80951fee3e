const SAVED_WITHIN_MS = 60_000;

/**
 * @param {{ camera?: boolean, folder?: boolean }} [options] With `camera`, a phone takes a photo.
 * @returns {Promise<File[]>}
 */
export function pickFiles({ camera = false, folder = false } = {}) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: !camera });
  input.webkitdirectory = folder;
  if (camera) {
    input.accept = "image/*";
    input.setAttribute("capture", "environment");
  }
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

/** @type {(url: string, name?: string) => void} With no name, the server's is used. */
export function download(url, name = "") {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}

/** @type {(blob: Blob, name: string) => void} */
export function save(blob, name) {
  const url = URL.createObjectURL(blob);
  download(url, name);
  setTimeout(() => URL.revokeObjectURL(url), SAVED_WITHIN_MS);
}
