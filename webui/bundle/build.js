// Bundles each file in libraries/ into static/vendor. The page's own code is served as it is written.

import { rm } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const outdir = here("../static/vendor");

/** KaTeX lists each font in three formats, and every browser that runs the page takes the first. */
const onlyWoff2 = {
  name: "only-woff2",
  setup: (bundler) => bundler.onResolve({ filter: /\.(woff|ttf)$/ }, () => ({ external: true })),
};

await rm(outdir, { recursive: true, force: true });
await build({
  absWorkingDir: here("libraries"),
  entryPoints: ["*.js", "*.css"],
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  loader: { ".woff2": "file" },
  assetNames: "fonts/[name]",
  plugins: [onlyWoff2],
  logLevel: "warning",
});
