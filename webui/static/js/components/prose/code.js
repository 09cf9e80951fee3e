import { html } from "htm/preact";
import { Download, Eye } from "lucide";
import { Fragment, h } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { save } from "../../services/files.js";
import { highlight } from "../../services/highlight.js";
import { CopyButton } from "../ui/copy-button.js";
import { IconButton } from "../ui/icon.js";
import { canPreview, Preview } from "./preview.js";

/** @import { Line } from "../../services/highlight.js" */

// Where a language's name is not also the suffix of its files.
const SUFFIXES = new Map(
  Object.entries({
    python: "py",
    javascript: "js",
    typescript: "ts",
    markdown: "md",
    bash: "sh",
    shell: "sh",
    ruby: "rb",
    rust: "rs",
    "c++": "cpp",
    csharp: "cs",
    "c#": "cs",
    kotlin: "kt",
    perl: "pl",
    powershell: "ps1",
    haskell: "hs",
    julia: "jl",
    golang: "go",
    latex: "tex",
    batch: "bat",
    text: "txt",
    plaintext: "txt",
    console: "txt",
  }),
);

/** @param {string} language */
const fileName = (language) => `code.${SUFFIXES.get(language) ?? (/^\w{1,10}$/.test(language) ? language : "txt")}`;

/** @param {{ code: string, language: string }} props */
export function Code({ code, language }) {
  const [previewing, setPreviewing] = useState(false);
  const coloured = useHighlighting(code, language);
  const lines = code.split(/(?<=\n)/).map((text, index) => h(CodeLine, { text, spans: coloured[index] ?? [] }));
  return html`<div class="code" dir="ltr">
    <div class="code-head beside">
      <span class="grows clipped">${language || "text"}</span>
      ${canPreview(code, language) && html`<${IconButton} icon=${Eye} label="Preview" onClick=${() => setPreviewing(true)} />`}
      <${IconButton} icon=${Download} label="Download code" onClick=${() => save(new Blob([code], { type: "application/octet-stream" }), fileName(language))} />
      <${CopyButton} label="Copy code" text=${code.replace(/\n$/, "")} />
    </div>
    <pre class="scrolls" tabindex="0"><code>${lines}</code></pre>
    ${previewing && html`<${Preview} code=${code} onClose=${() => setPreviewing(false)} />`}
  </div>`;
}

/**
 * The colours may lag behind a line that is being written. What they do not cover yet is shown plain.
 * @param {{ text: string, spans: Line }} props
 */
function CodeLine({ text, spans }) {
  return useMemo(() => {
    const covered = spans.map(([, part]) => part).join("");
    if (!text.startsWith(covered)) return html`<span class="line">${text}</span>`;
    const parts = spans.map(([kind, part]) => (kind ? h("span", { class: kind }, part) : part));
    return html`<span class="line">${h(Fragment, null, parts)}${text.slice(covered.length)}</span>`;
  }, [text, String(spans)]);
}

/**
 * Keeps one job in the worker at a time, however fast the code grows.
 * @type {(code: string, language: string) => Line[]}
 */
function useHighlighting(code, language) {
  const [done, setDone] = useState({ code: "", language, lines: /** @type {Line[]} */ ([]) });
  const busy = useRef(false);
  useEffect(() => {
    if (!language || busy.current || (done.code === code && done.language === language)) return;
    busy.current = true;
    highlight(code, language).then((lines) => {
      busy.current = false;
      setDone({ code, language, lines });
    });
  }, [code, language, done]);
  return done.lines;
}
