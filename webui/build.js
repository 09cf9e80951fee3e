// Bundles the page into static/built. With --watch, it does so again whenever a source is saved.

import { fileURLToPath } from "node:url";
import { context } from "esbuild";

/** KaTeX lists each font in three formats, and every browser that runs the page takes the first. */
const onlyWoff2 = {
  name: "only-woff2",
  setup: (bundler) => bundler.onResolve({ filter: /\.(woff|ttf)$/ }, () => ({ external: true })),
};

const watching = process.argv.includes("--watch");
const bundler = await context({
  absWorkingDir: fileURLToPath(new URL("static", import.meta.url)),
  entryPoints: [
    { in: "js/main.js", out: "page" },
    { in: "css/main.css", out: "page" },
    // These are fetched when a message first needs them.
    { in: "js/rendering/highlight-worker.js", out: "highlight-worker" },
    { in: "katex", out: "maths" },
  ],
  outdir: "built",
  bundle: true,
  minify: true,
  sourcemap: watching && "inline",
  format: "esm",
  target: "es2022",
  external: ["/static/*"],
  loader: { ".woff2": "file", ".svg": "dataurl" },
  assetNames: "fonts/[name]",
  plugins: [onlyWoff2],
  logLevel: watching ? "info" : "warning",
});

await (watching ? bundler.watch() : bundler.rebuild().finally(bundler.dispose));
