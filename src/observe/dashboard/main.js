// Fetching snapshots, and remembering the last two minutes of them.

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 3000;
const SAMPLES_KEPT = 120;
const SNAPSHOT_URL = `${location.pathname.replace(/\/$/, "")}/snapshot`;

// By shard; `null` is the whole worker.
let samples = new Map();
let selected = null;
let latest = null;

function remember(snapshot) {
  const kept = new Map();
  const add = (key, ...values) => kept.set(key, [...(samples.get(key) ?? []), [performance.now(), ...values]].slice(-SAMPLES_KEPT));
  add(null, snapshot.throughput.records_out_per_second, snapshot.lag_seconds, Math.max(0, ...readings(snapshot).map(pressureOf)));
  for (const { reading, ...shard } of snapshot.shards) {
    if (reading) add(keyOf(shard), reading.throughput.records_out_per_second, reading.lag_seconds, pressureOf(reading));
  }
  samples = kept;
}

function draw() {
  if (!latest) return;
  drawSummary(latest.snapshot);
  drawPipeline(latest.snapshot);
  drawHeatmap(latest.snapshot, selected);
  drawLineage(latest.snapshot);
  drawDetail(latest.snapshot, selected, samples.get(selected) ?? []);
}

async function refresh() {
  const snapshot = await fetch(SNAPSHOT_URL, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(refresh, INTERVAL_MS);
  document.body.classList.toggle("stale", !snapshot);
  byId("connection").textContent = snapshot ? "● Live" : "○ Disconnected";
  byId("offline").hidden = Boolean(snapshot);
  if (!snapshot) {
    const age = latest ? ` What you see is ${seconds((Date.now() - latest.at) / 1000)} old.` : "";
    byId("offline").textContent = `The consumer does not answer.${age} Trying again.`;
    return;
  }
  latest = { snapshot, at: Date.now() };
  remember(snapshot);
  draw();
}

document.addEventListener("click", ({ target }) => {
  const choice = target.closest("[data-shard], #detail-close");
  if (!choice) return;
  selected = choice.dataset.shard ?? null;
  draw();
  byId("detail").scrollIntoView({ block: "nearest" });
});
byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
drawLegend();
refresh();
