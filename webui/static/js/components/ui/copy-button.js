import { html } from "htm/preact";
import { Check, Copy } from "lucide";
import { useState } from "preact/hooks";
import { copyText } from "../../services/clipboard.js";
import { attempt } from "../../stores/notices.js";
import { IconButton } from "./icon.js";

const CONFIRM_MS = 1500;

/** @param {{ text: string, label: string }} props */
export function CopyButton({ text, label }) {
  const [copied, setCopied] = useState(false);
  const copy = () =>
    attempt(async () => {
      await copyText(text);
      setCopied(true);
      setTimeout(() => setCopied(false), CONFIRM_MS);
    });
  return html`<${IconButton} icon=${copied ? Check : Copy} label=${copied ? "Copied" : label} onClick=${copy} />`;
}
