import { html } from "htm/preact";
import { ConversationList, useListings } from "../sidebar/list.js";
import { Page } from "./page.js";

export function ArchivePage() {
  const list = useListings({ archived: true });
  return html`<${Page} title="Archive">
    <div class="listings">
      <${ConversationList} list=${list} empty="What you archive leaves the sidebar, and search still finds it." />
    </div>
  <//>`;
}
