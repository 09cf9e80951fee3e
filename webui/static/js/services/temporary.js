// A temporary chat is known by its id, so that the page can tell before the server has said anything.

/** @param {string | null} text An id, or a key or an address with one in it. */
export const namesTemporary = (text) => /temporary-[\da-f]{24}/.test(text ?? "");

/** @param {string | null} id The query for a file of that conversation. A temporary chat holds its own. */
export const heldBy = (id) => (namesTemporary(id) ? { conversation: id } : {});

/** The same for the conversation at the address. */
export const heldHere = () => heldBy(location.pathname.split("/")[2] ?? null);
