import { h, render } from "preact";
import { App } from "./components/app.js";
import { SignInPage } from "./components/people/sign-in.js";
import { startKeepingUnsaved } from "./services/unsaved.js";
import { ignoreDoubleClicks } from "./stores/clicks.js";
import { startLive } from "./stores/live.js";
import { startProfile } from "./stores/profile.js";
import { startRouting } from "./stores/route.js";
import { loadSession, me } from "./stores/session.js";
import { startShortcuts } from "./stores/shortcuts.js";
import { startView } from "./stores/view.js";

const root = /** @type {HTMLElement} */ (document.getElementById("app"));

ignoreDoubleClicks();
startKeepingUnsaved();
await loadSession();
if (me.value && location.pathname !== "/join") {
  await startProfile().catch(() => {}); // it is fetched again once there is a link
  startRouting();
  startView();
  startLive();
  startShortcuts();
  render(h(App, null), root);
} else {
  render(h(SignInPage, null), root);
}
