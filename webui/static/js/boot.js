// A classic script, so that it runs before the first paint and also when the bundle cannot load.

try {
  document.documentElement.dataset.theme = JSON.parse(localStorage.getItem("fireside.theme") ?? '"system"');
} catch {
  // With no storage, the page follows the system's theme.
}

addEventListener(
  "error",
  async ({ target }) => {
    if (!(target instanceof HTMLScriptElement)) return;
    const response = await fetch(target.src, { method: "HEAD" }).catch(() => null);
    document.getElementById(response?.status === 404 ? "unbuilt" : "unloaded")?.removeAttribute("hidden");
  },
  { capture: true },
);
