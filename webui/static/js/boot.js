// A classic script, so that it runs before the first paint and also when the bundle cannot load.

try {
  for (const name of ["theme", "text", "column"]) {
    document.documentElement.dataset[name] = JSON.parse(localStorage.getItem(`fireside.${name}`) ?? '""');
  }
} catch {
  // With no storage, the page has its usual look.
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
