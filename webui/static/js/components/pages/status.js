import { html } from "htm/preact";
import { useEffect, useState } from "preact/hooks";
import { bytes, count, parameters, percent, shortName, speed } from "../../rendering/format.js";
import { isAdministrator } from "../../stores/session.js";
import { refreshStatus, SPEED_SECONDS, speeds, status } from "../../stores/status.js";
import { ModelState } from "../chat/model-state.js";
import { Facts } from "../ui/facts.js";
import { Bar } from "../ui/progress.js";
import { Page } from "./page.js";
import { PlacementTable } from "./placement.js";
import { Requests } from "./requests.js";

const REFRESH_MS = 2000;

export function StatusPage() {
  useEffect(() => {
    refreshStatus();
    const timer = setInterval(() => document.hidden || refreshStatus(), REFRESH_MS);
    return () => clearInterval(timer);
  }, []);
  const { model, other_models: others = [], engine, memory, queued_replies: queued = 0 } = status.value ?? {};
  const info = model?.info;
  const seen = engine ? engine.read_tokens + engine.reused_tokens : 0;
  return html`<${Page} title="Status">
    <${ModelState} model=${model} />
    <${SpeedPlot} />
    <div class="tiles">
      ${model && modelTile("Model", model)}
      ${others.map((other) => other.presence === "loaded" && modelTile("Also loaded", other))}
      ${
        engine &&
        tile("Queue", [
          ["Running", count(engine.running)],
          ["Waiting", count(engine.waiting + queued)],
          ["Tokens written", count(engine.generated_tokens)],
          ["Tokens read", count(engine.read_tokens)],
          [
            "Tokens reused",
            `${count(engine.reused_tokens)}${engine.reused_tokens ? ` (${percent(engine.reused_tokens / seen)})` : ""}`,
          ],
        ])
      }
      ${!engine && queued > 0 && tile("Queue", [["Waiting", count(queued)]])}
      ${
        memory &&
        tile(
          "Memory",
          [
            ["Used by the engine", bytes(memory.engine_bytes)],
            ["Free", bytes(memory.free_bytes)],
            ["In this computer", bytes(memory.total_bytes)],
          ],
          { done: memory.total_bytes - memory.free_bytes, total: memory.total_bytes },
        )
      }
      ${
        engine &&
        tile(
          "Cache",
          [
            ["In use", `${count(engine.active_tokens)} tokens`],
            ["Kept for later", `${count(engine.cached_tokens)} of ${count(engine.pool_tokens)} tokens`],
            ["In host memory", bytes(engine.host_cache_bytes)],
            ["On disk", bytes(engine.disk_cache_bytes)],
          ],
          { done: engine.active_tokens + engine.cached_tokens, total: engine.pool_tokens },
        )
      }
      ${engine?.replicas?.map(replicaTile)}
    </div>
    ${isAdministrator.value && html`<${Requests} />`}
    ${info && html`<section class="card stack" aria-label="Placement"><h2>Placement</h2><${PlacementTable} placements=${info.plan.placements} /></section>`}
  <//>`;
}

/** @type {(title: string, rows: [string, string][], use?: { done: number, total: number }, note?: string | null) => unknown} */
const tile = (title, rows, use, note) => html`<section class="card" aria-label=${title}>
  <h2>${title}</h2>
  ${use && html`<${Bar} label="${title} in use" ...${use} />`}
  <${Facts} rows=${rows} />
  ${note && html`<p class="hint">${note}</p>`}
</section>`;

/** @type {(title: string, model: import("../../services/shapes.js").ModelStatus) => unknown} */
const modelTile = (title, { info, presence }) =>
  info &&
  tile(title, [
    ["Name", shortName(info.name)],
    ["Parameters", parameters(info.parameters)],
    ["Weights", `${info.bits}-bit, from ${info.format}`],
    ["Device", presence === "unloaded" ? "None until it is needed" : info.devices.join(", ")],
    ["Kernels", info.kernels_description],
  ]);

/** @type {(replica: import("../../services/shapes.js").ReplicaStatus, index: number) => unknown} */
function replicaTile(replica, index) {
  /** @type {[string, string][]} */
  const rows = [
    ["State", replica.state === "ready" ? "Ready" : "Starting"],
    ["Machine", replica.machine ?? "Waiting for one"],
    ["Requests", `${count(replica.running)} running, ${count(replica.waiting)} waiting`],
    ["Tokens written", count(replica.generated_tokens)],
    ["Restarts", count(replica.restarts)],
  ];
  return tile(`Replica ${index + 1}`, rows, undefined, replica.error);
}

function SpeedPlot() {
  const [, redraw] = useState({});
  useEffect(() => {
    const timer = setInterval(() => redraw({}), 1000);
    return () => clearInterval(timer);
  }, []);
  const start = Date.now() / 1000 - SPEED_SECONDS;
  const points = speeds.value.filter(({ time }) => time > start);
  const peak = Math.max(0, ...points.map((point) => point.speed));
  const now = points.at(-1)?.speed ?? 0;
  const silence = status.value?.engine?.running ? "Reading" : "Idle";
  const y = (/** @type {number} */ value) => 99 - (90 * value) / (peak || 1);
  const line = [
    `0,${y(points[0]?.speed ?? 0)}`,
    ...points.map((point) => `${point.time - start},${y(point.speed)}`),
    `${SPEED_SECONDS},${y(now)}`,
  ];
  return html`<section class="card plot" aria-label="Speed">
    <div class="field-head"><h2>${now ? speed(now) : silence}</h2>${peak > 0 && html`<p class="hint">Peak ${speed(peak)}</p>`}</div>
    <svg viewBox="0 0 ${SPEED_SECONDS} 100" preserveAspectRatio="none" role="img" aria-label="Tokens written each second">
      <polygon points="0,100 ${line.join(" ")} ${SPEED_SECONDS},100" />
      <polyline points=${line.join(" ")} />
    </svg>
    <p class="field-head hint"><span>2 minutes ago</span><span>Now</span></p>
  </section>`;
}
