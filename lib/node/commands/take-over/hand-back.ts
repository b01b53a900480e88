// `node hand-back`.
import { QuorateError } from "../../../core/errors.ts";
import { seriesOf } from "../../../core/etcd-version.ts";
import { quote } from "../../../core/text.ts";
import { lookChecked } from "../../peers/survey.ts";
import { connectAsNode, readNodeToken, readOwnAuthority } from "../../pki/access.ts";
import { findChild } from "../../process/child.ts";
import { etcdVersionOf } from "../../process/program.ts";
import { showsGivenFiles } from "../../rules/authority.ts";
import { changedFlags, describeChange, MEMBER_FLAGS, valuesOfFlag } from "../../rules/flags.ts";
import { unitProperty } from "../../service/systemctl.ts";
import { dataPlacesOf } from "../../settings/folders.ts";
import { NodeStore } from "../../state/store.ts";
import { findChangedFile } from "./old-files.ts";
import { type TakeOverRecord, writeTakeOver } from "./record.ts";
import { carryOut, HAND_BACK } from "./switch.ts";
import { settledTakeOver, type SwitchOptions, takeTurn } from "./take-over.ts";
import { postGuard } from "./units.ts";

/** `asked` is the node that the command has found on this machine. `force` accepts changed settings, on either side. */
export async function handBack(
  asked: NodeStore,
  options: SwitchOptions & { force: boolean },
): Promise<{ changed: boolean; unit?: string }> {
  using settled = await settledTakeOver(options);
  const { record } = settled;
  if (!record && !await asked.exists()) return { changed: false };
  if (!record) throw new QuorateError("refused", "this node has taken no etcd over, so there is no unit to go back to");
  const store = new NodeStore(record.service.nodeDir);
  const obstacle = await describeObstacle(store, record, options);
  if (obstacle) throw new QuorateError("refused", `${record.unit} cannot have its etcd back: ${obstacle}`);
  if (!options.dryRun) await postGuard(await Deno.realPath(options.program), options.env);
  await takeTurnIfUp(store, options);
  if (!options.dryRun) {
    await carryOut(await writeTakeOver({ ...record, stage: "to-old-unit", patienceMs: options.patienceMs }), options);
  }
  return { changed: true, unit: record.unit };
}

async function describeObstacle(
  store: NodeStore,
  record: TakeOverRecord,
  { force, env }: { force: boolean; env: Record<string, string> },
): Promise<string | undefined> {
  const { flags, etcdVersion = record.etcdVersion, unfit, request, trial } = await store.readState();
  if (!await store.hasData()) return "the node has no data, and that unit might found a new cluster";
  if (unfit) return unfit.why;
  if (request ?? trial) return "the node is trying other settings; run this again once it serves";
  const authority = await readOwnAuthority(store, await readNodeToken(store));
  if (!authority || !showsGivenFiles(authority) || authority.next) return "the cluster has moved to the nodes' own CA";
  const [change] = changedFlags(record.flags, flags, MEMBER_FLAGS);
  if (change) return `the member has changed since (${describeChange(change)}); change that back first`;
  const { log } = dataPlacesOf(store, flags);
  if (log !== record.log) return `its log is in ${log} now; stop the node, and move those files to ${record.log}`;
  const version = await etcdVersionOf(valuesOfFlag(record.flags, "--etcd")[0], store);
  if (seriesOf(version) !== seriesOf(etcdVersion) || seriesOf(etcdVersion) !== seriesOf(record.etcdVersion)) {
    return `the version has changed: that unit ran etcd ${record.etcdVersion} and would run ${version}, and the node ${etcdVersion}`;
  }
  if (await unitProperty(record.unit, "LoadState", env) !== "loaded") return "that unit is gone, or cannot be loaded";
  if (force) return undefined;
  const file = await findChangedFile(record.files);
  if (file) return `${quote(file)} has changed or gone; if the unit still starts this member on its data, give --force`;
  const [args] = changedFlags(record.flags, flags, ["--etcd-arg"]);
  return args && `it would lose the node's ${describeChange(args)}; give that unit the same, and then --force`;
}

/** A node whose etcd does not run has nothing to take out of the quorum, and may well be why there is none. */
async function takeTurnIfUp(store: NodeStore, options: SwitchOptions): Promise<void> {
  using cluster = await connectAsNode(store, options);
  const id = (await store.dataOwner())?.memberId;
  const { view } = await findChild(store) ? { view: await cluster!.open() } : await lookChecked(cluster!);
  const member = view?.members.find((each) => each.id === id);
  if (view && !member) throw new QuorateError("refused", "the member has been removed from its cluster");
  if (member?.up) await takeTurn(cluster!, member, HAND_BACK, options);
}
