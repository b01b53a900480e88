import { dirname, join, resolve } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { commandLine, type Step } from "../../core/steps.ts";
import { type RancherNode, rejoinSteps, resetSteps, stopCommands } from "../../discovery/presets/k3s-steps.ts";
import type { Store } from "../store/store.ts";
import type { Verified } from "../verify.ts";
import type { Restored, RestoreOptions } from "./restore.ts";

const NEEDS_KEYS = " and the S3 keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

export interface NextSteps {
  /** The command for each other member, by name. */
  otherNodes: { name: string; command: string }[];
  adoptCommand: string;
  steps: Step[];
}

/** `sharedWords` are the other flags that another node needs, such as those to read the same S3 object. */
export function stepsAfterRestore(
  { snapshot, plan, bump, runningAt }: Restored,
  options: RestoreOptions,
  sharedWords: string[],
  sourceWords: string[] = [snapshot.place],
): NextSteps {
  const optional = (flag: string, value: string | undefined): string[] => value === undefined ? [] : [flag, value];
  const otherNodes = plan.members.filter((member) => member !== plan.self).map(({ name }) => ({
    name,
    command: commandLine(
      ...["quorate", "snapshot", "restore", ...sourceWords, "--data-dir", options.dataDir, "--name", name],
      ...["--initial-cluster", plan.initialCluster, "--bump-revision", String(bump)],
      ...optional("--wal-dir", options.walDir),
      // A derived token is not passed on: a node that is given another file by mistake must not join this cluster.
      ...optional("--initial-cluster-token", options.initialClusterToken),
      ...optional("--owner", options.owner),
      ...optional("--etcdutl", options.etcdutl?.includes("/") ? resolve(options.etcdutl) : options.etcdutl),
      ...(snapshot.bare ? ["--skip-hash-check"] : []),
      ...sharedWords,
    ),
  }));
  const adoptCommand = commandLine("quorate", "adopt", plan.clusterId);
  const copy = sourceWords.some((word) => word.startsWith("s3://"))
    ? ""
    : `, copy the ${sourceWords.length > 1 ? "backup folder" : "snapshot"} there`;
  const folders = options.walDir ? "data and WAL folders" : "data folder";
  const wal = options.walDir
    ? `etcd must run with --wal-dir ${commandLine(options.walDir)}`
    : "If etcd has a --wal-dir, first move it and this data away and restore with that flag, or the old log comes back";
  const onlyACopy = runningAt && {
    what: `etcd still runs at ${commandLine(runningAt)}, so this is only a copy: leave the proxies as they are. ` +
      "To put it into service, stop etcd on every node first, and run this command again for the last step",
    commands: [],
  };
  return {
    otherNodes,
    adoptCommand,
    steps: [
      ...otherNodes.map(({ name, command }) => ({
        what: `On ${commandLine(name)}: stop etcd, move its ${folders} away${copy}, and run`,
        commands: [command],
      })),
      {
        what: `${wal}. Start etcd on ${otherNodes.length > 0 ? "every member" : "this node"}, and run`,
        commands: ["quorate wait"],
      },
      onlyACopy || { what: "On each node that runs a proxy, run", commands: [adoptCommand] },
      ...cures(snapshot),
    ],
  };
}

function cures({ contents }: Verified): Step[] {
  return (contents?.alarms ?? []).map((alarm) =>
    alarm === "NOSPACE"
      ? { what: "The snapshot holds a NOSPACE alarm, which blocks writes. Run", commands: ["quorate recover nospace"] }
      : {
        what: `The snapshot holds a ${alarm} alarm. Prefer one from before it was raised. If you trust this one, run`,
        commands: ["etcdctl alarm disarm"],
      }
  );
}

/** k3s and RKE2 restore by themselves, since they also rewrite their own state from the snapshot. */
export function clusterResetSteps(node: RancherNode, host: string, snapshot: Verified, store: Store): Step[] {
  const { s3 } = store;
  if (s3 && snapshot.packing === "gzip") {
    throw new QuorateError("refused", `${node.name} cannot read a gzip file from S3; download it, and name that copy`);
  }
  // Some releases of k3s cannot restore a zip by its path.
  const unzips = snapshot.compressed && !s3;
  const path = unzips ? join(node.dir, "server/db/to-restore.db") : snapshot.place;
  const from = !s3 ? [`--cluster-reset-restore-path=${path}`, "--etcd-s3=false"] : [
    `--cluster-reset-restore-path=${snapshot.name}`,
    "--etcd-s3",
    `--etcd-s3-endpoint=${new URL(s3.endpoint).host}`,
    ...(s3.endpoint.startsWith("http:") ? ["--etcd-s3-insecure"] : []),
    ...(s3.caFile ? [`--etcd-s3-endpoint-ca=${s3.caFile}`] : []),
    `--etcd-s3-region=${s3.region}`,
    `--etcd-s3-bucket=${s3.bucket}`,
    ...(s3.prefix ? [`--etcd-s3-folder=${s3.prefix}`] : []),
  ];
  const unpacker = snapshot.packing === "gzip" ? ["gzip", "-dc"] : ["unzip", "-p"];
  const makeFolder = commandLine("mkdir", "-p", dirname(path));
  const unzip = `(umask 077; ${makeFolder} && ${commandLine(...unpacker, snapshot.place)} > ${commandLine(path)})`;
  const where = `this server, which must have the token that the cluster had then${s3 ? NEEDS_KEYS : ""}`;
  return [
    { what: "On every server, run", commands: stopCommands(node, "stop") },
    ...unzips ? [{ what: "On this server, unpack the snapshot", commands: [unzip] }] : [],
    ...resetSteps(node, where, from),
    ...rejoinSteps(node, host),
    { what: 'On each node that runs a proxy, run the "quorate adopt" command that it logs', commands: [] },
    ...cures(snapshot),
  ];
}

/**
 * Commands are indented, and the rest are comments, so a block that is pasted whole runs no prose. An interactive zsh
 * has no comments, so the prose quotes its names, and has no apostrophe or semicolon.
 */
export function formatSteps(steps: Step[]): string[] {
  const indented = (line: string): string => `  ${line}`;
  return steps.flatMap(({ what, commands }, index) => [`# ${index + 1}. ${what}`, ...commands.map(indented)]);
}
