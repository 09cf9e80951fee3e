/** The server understood a request and said no, so sending it again unchanged will not help. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {string} code
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** @type {(path: string, query?: Record<string, unknown>) => string} */
export function apiUrl(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `/api${path}${given.length ? "?" : ""}${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {{ query?: Record<string, unknown>, json?: unknown, file?: Blob, asBlob?: boolean }} [parts]
 * @returns {Promise<any>}
 */
export async function request(method, path, { query, json, file, asBlob } = {}) {
  const headers = { "Content-Type": file ? "application/octet-stream" : "application/json" };
  const body = file ?? JSON.stringify(json);
  const response = await fetch(apiUrl(path, query), { method, headers, body }).catch(() => {
    throw new Error("Fireside cannot be reached. Check that it is running, then try again.");
  });
  if (response.status === 204) return undefined;
  if (response.ok) return asBlob ? response.blob() : response.json();
  const { error } = await response.json().catch(() => ({}));
  throw error ? new Refusal(error.message, error.code) : new Error(`The server answered with ${response.status}.`);
}

/** Made without `crypto.randomUUID`, which a page served over plain HTTP lacks. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (byte % 36).toString(36)).join("");
}
