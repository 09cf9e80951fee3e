// The page's names for the model's options.

export const OPTION_LABELS = {
  context: "Context",
  device: "Device",
  bits: "Weights",
  gpu_split: "GPU split",
  tensor_parallel: "Tensor parallel",
  prompt_format: "Prompt format",
  cache_bits: "Cache",
  cache_tokens: "Cache size",
  prefill_chunk: "Prefill chunk",
  threads: "Threads",
  vision: "Pictures",
  compress_pos_emb: "Position compression",
  rope_alpha: "RoPE alpha",
  rope_theta: "RoPE theta",
  ray: "Ray cluster",
  replicas: "Replicas",
};

const FLAG = new RegExp(
  `(?<!\\S)--(${Object.keys(OPTION_LABELS).join("|").replaceAll("_", "-")})(?![\\w-])(?: (\\d+|auto|cpu|cuda)\\b)?`,
  "g",
);

/**
 * The server's messages name options as the command line does.
 * @param {string} text
 */
export function withoutFlags(text) {
  const reworded = text.replace(FLAG, (_, /** @type {string} */ flag, value) => {
    const label = OPTION_LABELS[/** @type {keyof typeof OPTION_LABELS} */ (flag.replaceAll("-", "_"))];
    return value ? `“${label}: ${value}”` : `“${label}”`;
  });
  return reworded === text ? text : `${reworded} The options are under Models.`;
}
