import { h, render } from "/static/vendor/preact.js";
import { App } from "./components/app.js";
import { startLive } from "./stores/live.js";
import { startRouting } from "./stores/route.js";
import { startShortcuts } from "./stores/shortcuts.js";
import { startView } from "./stores/view.js";

startRouting();
startView();
startLive();
startShortcuts();
render(h(App, null), /** @type {HTMLElement} */ (document.getElementById("app")));
