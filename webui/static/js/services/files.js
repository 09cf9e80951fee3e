/** @returns {Promise<File[]>} */
export function pickFiles() {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  return new Promise((resolve) => {
    input.onchange = input.oncancel = () => resolve([...(input.files ?? [])]);
    input.click();
  });
}

/** @param {string} url */
export function download(url) {
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
}
