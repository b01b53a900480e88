import { memberLabel } from "../../core/member.ts";
import { formatDuration, formatSize } from "../../core/units.ts";
import { found } from "../finding.ts";
import { type Vitals, vitalsBetween } from "../vitals.ts";
import { type Evidence, type Suspicion, watchedMembers } from "./evidence.ts";

// Any database grows until its next compaction, which kube-apiserver makes every 5 minutes and 5 minutes behind.
const HORIZON_MS = 600_000;

/** All members take the same writes, so only the first to fill up is named. */
export function suspectGrowth(evidence: Evidence): Suspicion {
  const rising = watchedMembers(evidence).flatMap(({ member, samples, last, vitals }) => {
    const quota = evidence.quotas.get(member.id) ?? -1;
    const roomBytes = quota - (last.inUseBytes ?? quota);
    if (roomBytes <= 0 || !fillsSoon(roomBytes, vitals)) return [];
    const middle = samples[samples.length >> 1];
    // A burst that has ended, or that came only at the end, is no rate.
    const halves = middle === last ? [] : [vitalsBetween(samples[0], middle), vitalsBetween(middle, last)];
    const lasts = halves.every((half) => fillsSoon(roomBytes, half));
    const rate = vitals.growthBytesPerSecond!;
    return [{ member, quota, rate, lasts, leftMs: 1000 * roomBytes / rate }];
  });
  const filling = rising.filter(({ lasts }) => lasts).sort((a, b) => a.leftMs - b.leftMs);
  const findings = filling.slice(0, 1).map(({ member, quota, rate, leftMs }) =>
    found(
      `the database of ${memberLabel(member)} grows by ${formatSize(Math.round(rate))} a second, ` +
        `and at this rate reaches its quota of ${formatSize(quota)} in ${formatDuration(leftMs)}`,
      'find the writer with "quorate top" and stop it; "quorate compact --keep 1000" frees what old revisions hold',
      member.id,
    )
  );
  return { findings, unsure: rising.length > 0 };
}

function fillsSoon(roomBytes: number, { growthBytesPerSecond = 0 }: Vitals): boolean {
  return growthBytesPerSecond * HORIZON_MS / 1000 > roomBytes;
}
