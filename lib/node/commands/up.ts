// `node up`, where there is a systemd.
import { hostIn } from "../../core/endpoint.ts";
import { memberLabel } from "../../core/member.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import type { NodeStatus } from "../../discovery/presets/node.ts";
import type { Logger, Reporting } from "../../sys/log.ts";
import { sleep, tidyUp } from "../../sys/time.ts";
import { requireUsableLocation, unusableLocation } from "../backups/location.ts";
import { readBackupReport } from "../backups/report.ts";
import { followRenewalList } from "../clients/timer.ts";
import { observeNode } from "../control/client.ts";
import { lookChecked } from "../peers/survey.ts";
import { connectAsNode, readOwnAuthority } from "../pki/access.ts";
import { foundingCaText, refuseOtherCa } from "../pki/signing-ca.ts";
import { basisOf } from "../rules/change.ts";
import { hasChildProcess } from "../process/child.ts";
import { childKeyOf } from "../rules/child.ts";
import { changedFlags, describeChange, GIVEN_FILE_FLAGS, nameOfFlag, valuesOfFlag } from "../rules/flags.ts";
import { givenPathsIn } from "../rules/given-files.ts";
import { digestOf, type SavedState, type Transition, transitions } from "../rules/state.ts";
import { planUp, UP_STEP_WORDS, type UpFacts, type UpPlan, type UpStep } from "../rules/up.ts";
import { requireFreePorts } from "../run/ports.ts";
import { serviceEnvironment } from "../service/environment.ts";
import { checkServiceFolders, requireReadable } from "../service/folders.ts";
import { startService, stopService, unitIs } from "../service/systemctl.ts";
import { installService, isService, pendingStart, planService, staleUnitFiles } from "../service/systemd.ts";
import { PROXY_UNIT, type UnitSettings } from "../service/unit.ts";
import { describeDisagreement, findDisagreements, settingsToAgree } from "../settings/agreement.ts";
import { makeGivenFolders } from "../settings/folders.ts";
import { withOwnKeys } from "../settings/s3-keys.ts";
import { saveWantedSecrets, type WantedNode } from "../settings/wanted.ts";
import { readNodeEntries } from "../state/entries.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";
import { foreseeStart, requireKnownEtcdArgs } from "./foresee.ts";
import { removeNodeMember } from "./leave.ts";
import { refuseIfDialled } from "./mistakes.ts";
import { refuseBesideOtherEtcd } from "./other-etcd.ts";
import { checkRestart } from "./restart-checks.ts";
import { awaitAnswer, awaitServing, deliver, pendingChange, requestChange, watchNode } from "./waiting.ts";

const POLL_MS = 100;
const TRY_MS = 30_000;
/** For a node that has just been started, or that systemd's watchdog is about to replace. */
const SILENCE_MS = 30_000;
/** Under the command's default deadline, and enough for a large database to open. */
const SETTINGS_PATIENCE_MS = 180_000;

export interface UpOptions extends Reporting {
  /** quorate's own file. */
  program: string;
  env: Record<string, string>;
  rejoin: boolean;
  noWait: boolean;
  allowOutage: boolean;
  /** Found a cluster beside another etcd. */
  force: boolean;
  dryRun: boolean;
}

type UpSteps = Extract<UpPlan, { steps: UpStep[] }>;

/** What only the operator's own `node up` allows, each for one use. */
export function permitsOf({ settings }: WantedNode, hasData: boolean, rejoin: boolean): Transition {
  const { role, peers, dataDir, walDir } = settings;
  const loneAndEmpty = role === "etcd" && peers.length === 1 && !hasData;
  const permit = transitions.permit({ loneAndEmpty, proxy: role === "proxy", rejoin });
  // That is how a disk of its own is given up for good.
  return rejoin && (dataDir || walDir) ? (state) => transitions.recordMounts({})(permit(state)) : permit;
}

/** For a node that does not run. */
export async function saveSettings(writer: StoreWriter, wanted: WantedNode, permit: Transition): Promise<void> {
  await saveWantedSecrets(writer, wanted);
  await makeGivenFolders(writer.store, wanted);
  await writer.apply((state) => permit(transitions.saveFlags(wanted.flags)(state)));
}

export async function bringUp(
  store: NodeStore,
  wanted: WantedNode,
  options: UpOptions,
): Promise<{ changed: boolean; status?: NodeStatus }> {
  const { log, dryRun } = options;
  const unit = await planService(store, wanted, options.program);
  const beganMs = Date.now();
  const { plan, facts } = await makePlan(store, wanted, unit, options);
  const { steps, changed } = plan;
  if (options.rejoin && !plan.rejoin) log.info("this node's member is up, so --rejoin is left out");
  warnOfLeftOut(wanted, log);
  await checkBeforehand(store, wanted, unit, { plan, facts }, options);
  if (steps.includes("remove-member")) {
    using cluster = await connectAsNode(store, options);
    const removal = { ...options, allowFailingClients: options.allowOutage, noForceFlag: true };
    if (cluster) await removeNodeMember(store, cluster, removal);
  }
  if (dryRun) {
    for (const change of changedFlags(wanted.before.flags, wanted.flags)) log.info(describeChange(change));
    await requireKnownEtcdArgs(store, wanted);
    if (!facts.childRuns) await foreseeStart(store, wanted, permitsOf(wanted, facts.hasData, plan.rejoin), options);
    const idle = [
      !facts.service.stale && "install-service",
      facts.node && !steps.includes("stop-service") && "start-service",
    ];
    for (const step of changed ? steps : []) if (!idle.includes(step)) log.info(`would ${UP_STEP_WORDS[step]}`);
    if (steps.includes("request-change")) {
      log.info(childKeyOf(wanted) === childKeyOf(wanted.before) ? "etcd would run on" : "etcd would be restarted");
    }
    return { changed };
  }
  const stoppedMs = await takeSteps(store, wanted, unit, { plan, facts }, options);
  await followRenewalList(store, options.env);
  if (options.noWait) return { changed };
  const status = await awaitServing(store, { digest: digestOf(wanted), sinceMs: stoppedMs ?? beganMs }, options)
    .catch((error) => {
      if (!isKind(error, "failed") || digestOf(wanted) === facts.savedDigest) throw error;
      throw new QuorateError(
        "failed",
        `${messageOf(error)}. The new settings are saved: give other values, or --unset FLAG`,
      );
    });
  // The founder may have been given no CA, or another.
  if (wanted.signer) refuseOtherCa(wanted.signer, await readOwnAuthority(store, wanted.secrets.token));
  if (wanted.settings.role === "etcd") {
    await hearOfBackups(store, wanted, options);
    await warnOfOtherSettings(store, wanted, options);
  }
  return { changed, status };
}

/** Any `--etcd-arg` takes the place of all the saved ones, which is easily forgotten. */
export function warnOfLeftOut({ before, settings, givenOtherToken }: WantedNode, log: Logger): void {
  if (givenOtherToken) {
    log.warn(
      "the node keeps the cluster's present token; --token-file has an earlier one, or one that is not in force yet",
    );
  }
  const kept = settings.etcdArgs.map(nameOfFlag);
  const dropped = valuesOfFlag(before.flags, "--etcd-arg").filter((arg) => !kept.includes(nameOfFlag(arg)));
  if (dropped.length > 0) {
    log.warn(`this drops the saved --etcd-arg ${dropped.join(" ")}; give each that you still want`);
  }
}

/** The node serves, so a cluster that does not answer is no failure. */
export async function warnOfOtherSettings(
  store: NodeStore,
  { settings }: WantedNode,
  reporting: Reporting,
): Promise<void> {
  await tidyUp(async (signal) => {
    using cluster = await connectAsNode(store, { ...reporting, signal });
    const entries = await cluster!.call((client) => readNodeEntries(client, cluster!.view, signal));
    const own = { name: settings.name, settings: settingsToAgree(settings) };
    for (const each of findDisagreements([...entries.filter(({ name }) => name !== own.name), own])) {
      reporting.log.warn(`the nodes' settings differ: ${describeDisagreement(each)}`);
    }
  });
}

async function makePlan(
  store: NodeStore,
  wanted: WantedNode,
  unit: UnitSettings,
  options: UpOptions,
): Promise<{ plan: UpSteps; facts: UpFacts }> {
  for (let revived = false;; revived = true) {
    const facts = await gatherFacts(store, wanted, unit, options);
    const plan = planUp(facts);
    if ("refusal" in plan) throw new QuorateError("refused", plan.refusal);
    if ("steps" in plan) return { plan, facts };
    const orphan = "etcd runs without its node";
    if (options.dryRun) return { plan: { steps: ["start-service"], changed: true, rejoin: options.rejoin }, facts };
    const remedy = 'to give it other settings, first stop etcd with "systemctl stop quorate-node"';
    if (revived) throw new QuorateError("unavailable", `${orphan}, which keeps ending; ${remedy}`);
    options.log.info(`${orphan}, so that is started first`);
    await startService(options.env);
    await watchNode(store, options, ({ node }) => node === "answers" || undefined).catch((error) => {
      throw isKind(error, "unavailable") ? new QuorateError("unavailable", `${messageOf(error)}; ${remedy}`) : error;
    });
  }
}

async function gatherFacts(
  store: NodeStore,
  wanted: WantedNode,
  unit: UnitSettings,
  options: UpOptions,
): Promise<UpFacts> {
  // Before the look at the node, which a start that ends meanwhile will show.
  const starting = await pendingStart(store, options.env) !== undefined;
  let seen = await observeNode(store);
  for (const giveUpAt = performance.now() + SILENCE_MS; seen.node === "silent"; seen = await observeNode(store)) {
    const { state, why } = seen.status!;
    if (performance.now() > giveUpAt) throw new QuorateError("unavailable", `the node is ${state}: ${why}`);
    await sleep(POLL_MS, options.signal);
  }
  const [state, hasData] = [await store.readState(), await store.hasData()];
  const permitted = permitsOf(wanted, hasData, false)(state);
  const permits = ({ phase, mayFound, mayRejoin }: SavedState): string => String([phase.name, mayFound, mayRejoin]);
  const { settings: { role, program }, token } = wanted;
  const { node, status } = seen;
  const newFoundingCa = wanted.signer !== undefined && state.phase.name === "empty" &&
    await store.readText("foundingCa") !== foundingCaText(wanted.signer);
  return {
    state,
    savedDigest: digestOf({ flags: state.flags, secrets: await store.readSecretFiles() }),
    wanted: { digest: digestOf(wanted), role, program, rejoin: options.rejoin, switchesToken: token === "switch" },
    newPermits: permits(permitted) !== permits(state) || newFoundingCa,
    hasData,
    node: node === "absent" ? undefined : {
      state: status!.state,
      failure: status!.kind,
      digest: status!.settings,
      ranEtcd: status!.program !== undefined,
      takesRequests: node === "answers",
    },
    memberUp: options.rejoin && node !== "absent" && await isMemberUp(store, options),
    childRuns: await hasChildProcess(store),
    service: { installed: await isService(store), starting, stale: (await staleUnitFiles(unit)).length > 0 },
  };
}

async function isMemberUp(store: NodeStore, options: UpOptions): Promise<boolean> {
  using cluster = await connectAsNode(store, options).catch(() => undefined);
  const [owner, look] = [await store.dataOwner(), cluster && await lookChecked(cluster)];
  return look?.view?.members.some(({ id, up }) => id === owner?.memberId && up) ?? false;
}

/** Whatever can be refused is refused here, before anything is written. */
async function checkBeforehand(
  store: NodeStore,
  wanted: WantedNode,
  unit: UnitSettings,
  { plan: { steps }, facts }: { plan: UpSteps; facts: UpFacts },
  options: UpOptions,
): Promise<void> {
  const { settings, before } = wanted;
  if (!facts.node && !facts.childRuns && !facts.service.installed) {
    await refuseBesideOtherEtcd(store, wanted, options);
    await requireFreePorts(settings, { proxy: await unitIs("active", PROXY_UNIT, options.env) });
  }
  if (wanted.token === "keep") await readOwnAuthority(store, wanted.secrets.token);
  await refuseIfDialled(store, settings);
  if (String(valuesOfFlag(before.flags, "--peers")) !== String(valuesOfFlag(wanted.flags, "--peers"))) {
    const voters = (await store.readMembers()).filter(({ learner, name }) => !learner && name !== settings.name);
    const omitted = voters.filter(({ peerUrls }) => !settings.peers.includes(hostIn(peerUrls[0] ?? "") ?? ""));
    for (const voter of omitted) {
      options.log.warn(`--peers leaves out ${memberLabel(voter)}, last seen at ${voter.peerUrls}`);
    }
  }
  await checkServicePlaces(wanted, unit, options);
  if (changedFlags(before.flags, wanted.flags, [...GIVEN_FILE_FLAGS, "--etcd-user"]).length > 0) {
    await requireReadable(unit, givenPathsIn(wanted.flags), options.env);
  }
  const restartsEtcd = steps.includes("request-change") && settings.role === "etcd" && facts.hasData &&
    childKeyOf(wanted) !== childKeyOf(before);
  if (!restartsEtcd || facts.node?.state !== "serving") return;
  using cluster = await connectAsNode(store, options);
  const wish = {
    name: (await store.readStatus())?.name ?? settings.name,
    allowOutage: options.allowOutage,
    force: false,
  };
  if (cluster) await checkRestart(cluster, wish, { ...options, tempDir: store.path });
}

/** That the service can write its backups and its data. */
export async function checkServicePlaces(
  wanted: WantedNode,
  unit: UnitSettings,
  options: Reporting & { env: Record<string, string>; dryRun: boolean },
): Promise<void> {
  if (wanted.newLocation && "bucket" in wanted.settings.snapshots.location) {
    await requireUsableLocation(wanted.settings, { ...options, env: withOwnKeys(wanted, await serviceEnvironment()) });
  }
  await checkServiceFolders(unit, options.env, options.dryRun);
}

/** Gives when the service was stopped, if it was. */
async function takeSteps(
  store: NodeStore,
  wanted: WantedNode,
  unit: UnitSettings,
  { plan, facts }: { plan: UpSteps; facts: UpFacts },
  options: UpOptions,
): Promise<number | undefined> {
  const { env, log } = options;
  let stoppedMs: number | undefined;
  for (const step of plan.steps) {
    if (step === "withdraw-request") await deliver(store, { verb: "withdraw", id: facts.state.request!.id }, options);
    if (step === "stop-service") stoppedMs = await stopService(env).then(Date.now);
    if (step === "save-settings") {
      await store.create();
      using _node = await store.lockNode();
      using writer = await StoreWriter.open(store, log);
      await saveSettings(writer, wanted, permitsOf(wanted, await store.hasData(), plan.rejoin));
    }
    if (step === "install-service") await installService(store, unit, env, false);
    if (step === "request-change") await changeLiveNode(store, wanted, unit, facts, options);
    if (step === "start-service") await startService(env);
  }
  return stoppedMs;
}

/** The same request from a command that was killed is taken up, and not made twice. */
async function changeLiveNode(
  store: NodeStore,
  wanted: WantedNode,
  unit: UnitSettings,
  { state, service, savedDigest }: UpFacts,
  options: UpOptions,
): Promise<void> {
  const { env, allowOutage } = options;
  const digest = digestOf(wanted);
  const takeBack = await installService(store, unit, env, true);
  const earlier = pendingChange(state);
  const resumes = earlier?.settings && digestOf(earlier.settings) === digest &&
    (state.trial?.change === earlier || earlier.allowOutage === allowOutage);
  const wish = {
    basis: basisOf(wanted.before.flags),
    settings: { flags: wanted.flags, secrets: wanted.secrets },
    newProcess: service.stale || earlier?.newProcess === true,
    allowOutage,
    force: false,
    patienceMs: SETTINGS_PATIENCE_MS,
  };
  try {
    await (resumes ? awaitAnswer(store, earlier.id, options) : requestChange(store, wish, options));
  } catch (error) {
    const now = await store.readState();
    const unchanged = digestOf({ flags: now.flags, secrets: await store.readSecretFiles() }) === savedDigest;
    if (unchanged && !pendingChange(now)?.settings) await takeBack();
    throw error;
  }
}

/** Only the service itself can show that its sandbox lets it write there. */
async function hearOfBackups(
  store: NodeStore,
  { newLocation }: WantedNode,
  { signal, log }: Reporting,
): Promise<void> {
  let report = await readBackupReport(store);
  for (const giveUpAt = performance.now() + TRY_MS; newLocation && !report?.tried && performance.now() < giveUpAt;) {
    report = await sleep(POLL_MS, signal).then(() => readBackupReport(store));
  }
  if (newLocation && report?.unwritable) throw unusableLocation(`${report.unwritable}; it serves all the same`);
  for (const problem of report?.problems ?? []) log.warn(problem);
}
