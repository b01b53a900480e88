// What a restore checks before its first write, because of values that cannot be read.
import { QuorateError } from "../../core/errors.ts";
import { plural, printable } from "../../core/text.ts";
import { describeEnvelope } from "../encryption/envelope.ts";
import { EncryptionReport } from "../encryption/report.ts";
import { placeUnder } from "./layout.ts";
import type { KeyRestorePlan } from "./plan.ts";
import type { RestoreTarget } from "./target.ts";

/** Objects of these have no controller that makes dependents. */
const DATA_FOLDERS = ["configmaps", "secrets"];

/** One value that the API server cannot open makes it fail every list of that resource. */
export async function requireOpenable(plan: KeyRestorePlan, target: RestoreTarget): Promise<void> {
  const report = new EncryptionReport(plan.keyring);
  for await (const { key, value } of plan.writesAmong(plan.unopened, target)) report.add(key, value);
  const { unreadable, providers } = report.summary();
  if (!unreadable) return;
  const { key, problem } = providers[0].example!;
  const found = `the encryption configuration cannot open ${plural(unreadable, "value")}, such as that of "${key}"`;
  const message = `${found}, stored with ${describeEnvelope(providers[0])}: ${problem}`;
  throw new QuorateError("refused", `${message}; nothing was written`, { details: { unreadable, providers } });
}

/** Among opaque objects of several resources, any may own another, and no order is sure to be right. */
export async function findOrderProblem(plan: KeyRestorePlan, target: RestoreTarget): Promise<string | undefined> {
  const mayOwnEachOther = (folders: Set<string>): boolean =>
    folders.size > 1 && [...folders].some((folder) => !DATA_FOLDERS.includes(folder));
  const folderOf = (key: string): string => placeUnder(plan.root, key)?.folder ?? "others";
  const positions = [...plan.opaque.keys()];
  if (!mayOwnEachOther(new Set(positions.values().map((position) => folderOf(plan.keys[position]))))) return undefined;
  const folders = new Set<string>();
  for await (const { key } of plan.writesAmong(positions, target)) folders.add(folderOf(key.toString("latin1")));
  if (!mayOwnEachOther(folders)) return undefined;
  const problem =
    `the owners of ${printable([...folders].sort().join(", "))} cannot be read, since they are encrypted ` +
    "or in CBOR, and the garbage collector deletes what comes before its owner";
  return `${problem}; give --encryption-config, or restore one of these resources at a time, owners first`;
}
