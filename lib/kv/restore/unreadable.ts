// What stops a restore before its first write, because of values that cannot be read.
import { QuorateError } from "../../core/errors.ts";
import { plural, printable } from "../../core/text.ts";
import { describeEnvelope } from "../encryption/envelope.ts";
import { EncryptionReport } from "../encryption/report.ts";
import { placeUnder } from "./layout.ts";
import type { PlannedKey, RestorePlan } from "./plan.ts";
import { isWrite, restoreBatches, type SavedKey } from "./rule.ts";
import type { RestoreTarget } from "./target.ts";

/** Objects of these have no controller that makes dependents. */
const DATA_FOLDERS = ["configmaps", "secrets"];

/** Those of the keys that would be written. */
async function* writesAmong(
  keys: PlannedKey[],
  plan: RestorePlan,
  target: RestoreTarget,
): AsyncGenerator<[PlannedKey, SavedKey]> {
  for (const batch of restoreBatches([{ wave: 0, keys }])) {
    for (const [index, { kv, fate }] of (await target.judge(await plan.read(batch.keys))).entries()) {
      if (isWrite(fate)) yield [batch.keys[index], kv];
    }
  }
}

/** One value that the API server cannot open makes it fail every list of that resource. */
export async function requireOpenable(plan: RestorePlan, target: RestoreTarget): Promise<void> {
  const report = new EncryptionReport(plan.keyring);
  for await (const [, { key, value }] of writesAmong(plan.unopened, plan, target)) report.add(key, value);
  const { unreadable, providers } = report.summary();
  if (!unreadable) return;
  const { key, problem } = providers[0].example!;
  const found = `the encryption configuration cannot open ${plural(unreadable, "value")}, such as that of "${key}"`;
  const message = `${found}, stored with ${describeEnvelope(providers[0])}: ${problem}`;
  throw new QuorateError("refused", `${message}; nothing was written`, { details: { unreadable, providers } });
}

/** Among opaque objects of several resources, any may own another, and no order is sure to be right. */
export async function requireOrderable(plan: RestorePlan, target: RestoreTarget): Promise<void> {
  const mayOwnEachOther = (folders: Set<string>): boolean =>
    folders.size > 1 && [...folders].some((folder) => !DATA_FOLDERS.includes(folder));
  const folderOf = ({ key }: PlannedKey): string => placeUnder(plan.root, key)?.folder ?? "others";
  if (!mayOwnEachOther(new Set(plan.opaque.map(folderOf)))) return;
  const folders = new Set<string>();
  for await (const [planned] of writesAmong(plan.opaque, plan, target)) folders.add(folderOf(planned));
  if (!mayOwnEachOther(folders)) return;
  const problem =
    `the owners of ${printable([...folders].sort().join(", "))} cannot be read, since they are encrypted ` +
    "or in CBOR, and the garbage collector deletes what comes before its owner";
  const remedy = "give --encryption-config, or restore one of these resources at a time, owners first";
  throw new QuorateError("refused", `${problem}; ${remedy}; nothing was written`);
}
