/** @typedef {[kind: string, text: string][]} Line */

/** @type {Worker | undefined} */
let worker;

/**
 * @param {string} code
 * @param {string} language
 * @returns {Promise<Line[]>} One empty line, for a language that is not known.
 */
export function highlight(code, language) {
  worker ??= new Worker("/static/built/highlight-worker.js", { type: "module" });
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ code, language }, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      resolve(data);
    };
  });
}
