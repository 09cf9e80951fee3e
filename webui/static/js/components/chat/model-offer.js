import { html } from "htm/preact";
import { bytes } from "../../rendering/format.js";
import { expectedSpeed } from "../../rendering/outlook.js";
import { isOfferDeclined, loadModel, recommendations } from "../../stores/models.js";
import { isAdministrator } from "../../stores/session.js";
import { model } from "../../stores/status.js";
import { FactLine } from "../ui/facts.js";
import { useFetched } from "../ui/fetched.js";
import { Problem } from "../ui/notices.js";

/** Until the small model of a first start is replaced. It waits for that to load, which would slow the measuring. */
export function ModelOffer() {
  const isDue = model.value?.is_starter && model.value.state === "ready";
  return isDue && isAdministrator.value && !isOfferDeclined.value && html`<${Offer} />`;
}

function Offer() {
  const { value } = useFetched(recommendations, []);
  const best = value?.models.chat.find((each) => each.downloaded || each.bytes < value.computer.free_disk_bytes);
  if (!best) return null;
  const facts = [
    best.downloaded ? "Already here" : `${bytes(best.bytes)} to download`,
    expectedSpeed(best.tokens_per_second),
  ];
  return html`<section class="card model-offer" aria-label="A better model">
    <div>
      <p>This is a small starter model. <strong>${best.name}</strong> is more capable, and fits this computer.</p>
      <p class="hint"><${FactLine} facts=${facts} /> · <a href="/models">Others</a></p>
    </div>
    <div class="buttons">
      <button class="button" onClick=${() => (isOfferDeclined.value = true)}>No thanks</button>
      <button class="button primary" onClick=${() => loadModel(best.model)}>${best.downloaded ? "Use it" : "Download and use"}</button>
    </div>
    <${Problem}>${model.value?.error}<//>
  </section>`;
}
