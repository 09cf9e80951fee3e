/**
 * Finds reasoning that stands in a reply's text, as in format 1 and in some imported chats. Some templates write the
 * opening tag themselves, so a closing tag alone on a line counts too.
 * @param {string} text
 * @returns {{ reasoning: string, answer: string, thinking: boolean }}
 */
export function splitReasoning(text) {
  const opening = /^\s*<think>/.exec(text);
  const closing = opening ? /<\/think>/.exec(text) : /^<\/think>$/m.exec(text);
  const from = opening?.[0].length ?? 0;
  if (closing && (opening || !text.includes("<think>"))) {
    const answer = text.slice(closing.index + closing[0].length).trimStart();
    return { reasoning: text.slice(from, closing.index).trim(), answer, thinking: false };
  }
  if (opening) return { reasoning: text.slice(from).trimStart(), answer: "", thinking: true };
  return { reasoning: "", answer: text, thinking: false };
}
