// One function for each part of the page, each drawn from a snapshot.

const MARKS = { waiting_for_parent: "…", unowned: "?", elsewhere: "↗", paused: "‖", retrying: "!", finished: "✓" };
const LINEAGE_LIMIT = 200;

const keyOf = (shard, id = shard.shard_id) => `${shard.stream}/${id}`;
const shortId = (id) => id.replace(/^shardId-0*(?=\d)/, "");
const words = (name) => name.replaceAll("_", " ");
const readings = (snapshot) => snapshot.shards.flatMap((shard) => shard.reading ?? []);
const pressureOf = (reading) => Math.max(reading.backpressure, reading.waits.budget);
const levelOf = (shard) => (shard.state === "retrying" ? "full" : shard.reading ? level(pressureOf(shard.reading)) : "none");

function drawSummary(snapshot) {
  const { throughput, memory } = snapshot;
  const isWell = snapshot.bottleneck === "none" && snapshot.phase !== "failed";
  byId("worker").textContent = `${snapshot.worker_id} · ${snapshot.phase}`;
  byId("summary").textContent = snapshot.summary;
  byId("summary").dataset.level = isWell ? "calm" : "full";
  byId("figures").replaceChildren(...pairs([
    ["Records in", `${count(throughput.records_in_per_second)}/s`],
    ["Records out", `${count(throughput.records_out_per_second)}/s`],
    ["Data out", `${bytes(throughput.bytes_out_per_second)}/s`],
    ["Worst lag", seconds(snapshot.lag_seconds)],
    [`Buffered, of ${bytes(memory.limit_bytes)}`, bytes(memory.buffered_bytes)],
    ["Unacknowledged", count(snapshot.unacked_records)],
  ]));
}

function drawPipeline(snapshot) {
  const ours = readings(snapshot);
  const oldest = Math.max(0, ...ours.map((reading) => reading.checkpoint_age_seconds));
  // Waiting on Kinesis is all that a shard does while it keeps up, so it counts only with lag.
  const onKinesis = (reading) => (reading.lag_seconds >= 5 ? reading.waits.kinesis : 0);
  const stages = [
    ["Stream", "kinesis", onKinesis, `${ours.length} shards read here`],
    ["Queues", "budget", pressureOf, `${bytes(snapshot.memory.free_bytes)} of the budget free`],
    ["Handler or sink", "handler", (reading) => reading.waits.handler, `${seconds(snapshot.throughput.handler_seconds)} a batch`],
    ["Checkpoints", "store", (reading) => reading.waits.store, `the oldest moved ${seconds(oldest)} ago`],
  ];
  byId("pipeline").replaceChildren(...stages.map(([name, cause, measure, note]) => {
    const shares = ours.map(measure).sort((a, b) => a - b);
    const [median, worst] = [shares[(shares.length - 1) >> 1] ?? 0, shares.at(-1) ?? 0];
    const isBottleneck = snapshot.bottleneck === cause;
    return html("li", { "data-level": isBottleneck ? "full" : level(worst), class: isBottleneck ? "bottleneck" : "" },
      html("div", { class: "title" }, name, html("em", {}, isBottleneck ? "▲ bottleneck" : "")),
      html("small", {}, note), meter("median", median), meter("worst", worst));
  }));
}

// Cells are kept from one snapshot to the next, so that focus and clicks survive.
function drawHeatmap(snapshot, selected) {
  const map = byId("heatmap");
  const keys = snapshot.shards.map((shard) => keyOf(shard));
  if (map.drawn !== keys.join()) {
    map.drawn = keys.join();
    const size = keys.length <= 40 ? 54 : keys.length <= 160 ? 34 : 13;
    map.className = size < 34 ? "dense" : "";
    map.replaceChildren(...[...Map.groupBy(snapshot.shards, (shard) => shard.stream)].flatMap(([stream, shards]) => [
      html("h3", {}, stream),
      html("div", { class: "cells", style: `--size:${size}px` }, ...shards.map((shard) =>
        html("button", { class: "cell", type: "button", "data-shard": keyOf(shard) },
          html("b", {}, shortId(shard.shard_id)), html("span", {})))),
    ]));
  }
  map.querySelectorAll(".cell").forEach((cell, index) => {
    const shard = snapshot.shards[index];
    const fill = percent(shard.reading ? pressureOf(shard.reading) : 0);
    const label = `${keys[index]}: ${words(shard.state)}${shard.reading ? `, ${fill} backpressure` : ""}`;
    build(cell, { "data-level": levelOf(shard), style: `--fill:${fill}`, title: label, "aria-label": label,
      "aria-pressed": keys[index] === selected }, []);
    cell.lastChild.textContent = MARKS[shard.state] ?? (map.className ? "" : fill);
  });
}

function drawLegend() {
  const swatch = (name, tone, fill) => html("li", {}, html("i", { class: "cell", "data-level": tone, style: `--fill:${fill}%` }), name);
  byId("legend").replaceChildren(swatch("flowing", "calm", 10), swatch("filling", "busy", 55), swatch("full", "full", 100),
    ...Object.entries(MARKS).map(([state, mark]) => html("li", {}, `${mark} ${words(state)}`)));
}

function drawLineage(snapshot) {
  const known = new Map(snapshot.shards.map((shard) => [keyOf(shard), shard]));
  const children = snapshot.shards.filter((shard) => shard.parents.length).slice(-LINEAGE_LIMIT);
  const [places, rows, edges] = [new Map(), [], []];
  const place = (key, column) => {
    if (!places.has(key)) places.set(key, { key, column, x: 1 + column * 200, y: 1 + (rows[column] = (rows[column] ?? -1) + 1) * 30 });
    return places.get(key);
  };
  for (const shard of children) {
    const column = Math.max(...shard.parents.map((id) => places.get(keyOf(shard, id))?.column ?? 0));
    const parents = shard.parents.map((id) => place(keyOf(shard, id), column));
    const to = place(keyOf(shard), column + 1);
    edges.push(...parents.map((from) => svg("path", {
      d: `M${from.x + 160},${from.y + 11} C${from.x + 185},${from.y + 11} ${to.x - 25},${to.y + 11} ${to.x},${to.y + 11}`,
    })));
  }
  const nodes = [...places.values()].map(({ key, x, y }) => {
    // A parent whose lease has been cleaned up is finished.
    const shard = known.get(key) ?? { state: "finished" };
    const label = `${shortId(key.split("/").at(-1))} · ${shard.owner ?? words(shard.state)}`;
    return svg("g", { "data-level": levelOf(shard), "data-shard": key }, svg("title", {}, `${key}: ${words(shard.state)}`),
      svg("rect", { x, y, width: 160, height: 22, rx: 5 }),
      svg("text", { x: x + 8, y: y + 15 }, label.length > 24 ? `${label.slice(0, 23)}…` : label));
  });
  const size = { width: rows.length * 200 - 38, height: Math.max(...rows) * 30 + 24 };
  byId("lineage").replaceChildren(nodes.length ? svg("svg", size, ...edges, ...nodes) : html("small", {}, "No shard was split or merged."));
  const owners = Map.groupBy(snapshot.shards.filter((shard) => shard.owner !== null), (shard) => shard.owner);
  byId("owners").replaceChildren(...[...owners].map(([owner, shards]) =>
    html("li", {}, html("b", {}, owner), `${owner === snapshot.worker_id ? " (this worker)" : ""} holds ${shards.length}`)));
}

const CHARTS = [
  { title: "Rate", format: (value) => `${count(value)} records/s`, tone: "calm", least: 1 },
  { title: "Lag", format: seconds, tone: "busy", least: 1 },
  { title: "Backpressure", format: percent, tone: "full", least: 1 },
];

function factsOf(shard) {
  const facts = [["State", words(shard.state)], ["Owner", shard.owner ?? "none"], ["Parents", shard.parents.map(shortId).join(", ") || "none"]];
  const reading = shard.reading;
  if (!reading) return facts;
  const resubscribes = Object.entries(reading.resubscribes).map(([cause, times]) => `${words(cause)} ${times}`);
  return [...facts,
    ["Queue", `room for ${reading.queue_remaining} of ${reading.queue_size}`],
    ["Buffered", bytes(reading.buffered_bytes)],
    ["Unacknowledged", count(reading.unacked_records)],
    ["Handler time", `${seconds(reading.throughput.handler_seconds)} a batch`],
    ["Checkpoint age", seconds(reading.checkpoint_age_seconds)],
    ["Resubscribes", resubscribes.join(", ") || "none"],
    ["Waiting on Kinesis", percent(reading.waits.kinesis)],
    ["On the budget", percent(reading.waits.budget)],
    ["On the handler", percent(reading.waits.handler)],
  ];
}

// `samples` are [time in ms, rate, lag, backpressure].
function drawDetail(snapshot, selected, samples) {
  const shard = snapshot.shards.find((shard) => keyOf(shard) === selected);
  const error = shard?.reading?.last_error;
  byId("detail-title").textContent = selected ?? "All shards of this worker";
  byId("detail-close").hidden = selected === null;
  Object.assign(byId("detail-error"), { hidden: !error, textContent: error ?? "" });
  const ageOf = (sample) => (performance.now() - sample[0]) / 1000;
  const span = Math.max(15, ...samples.slice(0, 1).map(ageOf));
  byId("charts").replaceChildren(...CHARTS.map((kind, index) => chart(kind, samples.map((sample) => [ageOf(sample), sample[index + 1]]), span)));
  const whole = [["Records delivered", count(snapshot.throughput.records)], ["Data delivered", bytes(snapshot.throughput.bytes)],
    ["HTTP/2 windows", bytes(snapshot.memory.window_bytes)]];
  byId("facts").replaceChildren(...pairs(shard ? factsOf(shard) : selected ? [["State", "finished"]] : whole));
}
