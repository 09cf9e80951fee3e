// Colours code off the main thread, where neither loading the grammars nor a long listing can drop a frame.

import { common, createLowlight } from "lowlight";

/** @import { Line } from "../services/highlight.js" */

const lowlight = createLowlight(common);

self.onmessage = (/** @type {MessageEvent<{ code: string, language: string }>} */ { data, ports }) => {
  /** @type {Line[]} */
  const lines = [[]];
  /** @type {(node: import("hast").Root | import("hast").RootContent, kind: string) => void} */
  const visit = (node, kind) => {
    if (node.type === "text") {
      for (const text of node.value.split(/(?<=\n)/)) {
        lines[lines.length - 1].push([kind, text]);
        if (text.endsWith("\n")) lines.push([]);
      }
    } else if ("children" in node) {
      const own = node.type === "element" ? String(node.properties.className).split(",")[0] : kind;
      for (const child of node.children) visit(child, own);
    }
  };
  if (lowlight.registered(data.language)) visit(lowlight.highlight(data.language, data.code), "");
  ports[0].postMessage(lines);
};
