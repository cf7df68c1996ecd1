// The rate and latency of the whole server, from the differences between readings of /metrics.

import { request } from "./api.js";
import { duration, figure, html, lineChart, show } from "./dom.js";

const PERIOD_MS = 1000;
const POINTS = 30;
const BUCKET = /^tensord_request_duration_seconds_bucket\{.*le="([^"]+)"\} (\d+)$/gm;

/** For each bound in seconds, how many requests to any model took no longer. @returns {Promise<Map<number, number>>} */
async function readHistogram() {
  const counts = new Map();
  for (const [, text, count] of (await request("metrics", { quiet: true })).matchAll(BUCKET)) {
    const bound = text === "+Inf" ? Infinity : Number(text);
    counts.set(bound, (counts.get(bound) ?? 0) + Number(count));
  }
  return counts;
}

/** Interpolates within a bucket, as Prometheus does. @param {[number, number][]} buckets @param {number} share */
function quantile(buckets, share) {
  const rank = share * buckets.at(-1)[1];
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below);
}

/** @param {Element} element */
export async function watchTraffic(element) {
  const rates = [];
  const medians = [];
  for (let last; ; await new Promise((resolve) => setTimeout(resolve, PERIOD_MS))) {
    const counts = await readHistogram().catch(() => undefined);
    const [before, now] = [last, (last = counts && { counts, time: performance.now() })];
    if (!now) show(element);
    if (!now || !before) continue;
    const buckets = [...counts].map(([bound, count]) => [bound, count - (before.counts.get(bound) ?? 0)]);
    // Counts fall when a model is unloaded.
    const total = Math.max(buckets.at(-1)?.[1] ?? 0, 0);
    rates.push((1000 * total) / (now.time - before.time));
    medians.push(total ? quantile(buckets, 0.5) : NaN);
    for (const series of [rates, medians]) series.splice(0, series.length - POINTS);
    const latency = total ? `p50 ${duration(medians.at(-1))} · p99 ${duration(quantile(buckets, 0.99))}` : "idle";
    show(
      element,
      html("h2", {}, "Requests"),
      html("p", { id: "rate" }, `${figure(rates.at(-1))} a second`),
      lineChart(rates, POINTS),
      html("h2", {}, "Latency"),
      html("p", { id: "latency" }, latency),
      lineChart(medians, POINTS),
    );
  }
}
