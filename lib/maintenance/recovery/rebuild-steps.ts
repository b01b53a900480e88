// How to rebuild a cluster that has lost its quorum from one member's data, on each kind of node.
import { join } from "node:path";
import { hostIn } from "../../core/endpoint.ts";
import { clientEndpoints, type Member, memberLabel } from "../../core/member.ts";
import { commandLine, type Step, withDate } from "../../core/steps.ts";
import { type RancherNode, rejoinSteps, resetSteps, stopCommands } from "../../discovery/presets/k3s-steps.ts";

/** This node's own paths. The steps take the other nodes to be laid out alike. */
export type NodeKind = RancherNode | KubeadmNode | { name: "node" } | undefined;

interface KubeadmNode {
  name: "kubeadm";
  dir: string;
  dataDir: string;
  walDir?: string;
}

const STOP = "On every member, stop the API server and etcd. Make sure that the silent ones stay off: " +
  "two of them that meet again would be a second cluster with the same ID";
const LOSS = "Writes that it never received are lost";
const RESUME = "If the join stops midway, run it again without the mv";
const DROP_IN = "/run/systemd/system/etcd.service.d/force-new-cluster.conf";

/** `through` has the flags that reach it: the other nodes' own settings may name only members that are gone. */
type Seed = Member & { through: string[] };

export function rebuildSteps(member: Member, others: Member[], node: NodeKind, credentials: string[]): Step[] {
  const urls = clientEndpoints(member).map(({ url }) => url);
  const seed = { ...member, through: [...urls.length > 0 ? ["--endpoints", urls.join(",")] : [], ...credentials] };
  if (node?.name === "node") return managedSteps(member, others);
  const steps = !node
    ? plainSteps(seed, others)
    : node.name === "kubeadm"
    ? kubeadmSteps(seed, others, node)
    : rancherSteps(seed, node);
  return [...steps, { what: "Check the cluster", commands: [commandLine("quorate", "health", ...seed.through)] }];
}

function managedSteps(seed: Member, others: Member[]): Step[] {
  const lost = others.filter(({ learner }) => !learner).map(({ name, id }) => name || id).join();
  return [
    {
      what: `On ${memberLabel(seed)}, make it a cluster of one. ${LOSS}`,
      commands: [commandLine("quorate", "node", "reset", "--lost", lost)],
    },
    { what: "On each other node that still has its old data, join afresh", commands: ["quorate node up --rejoin"] },
  ];
}

/** `folder` is a word of the shell. */
function commitStep(seed: Seed, folder: string, hint: string = ""): Step {
  return {
    what: `On ${memberLabel(seed)}, make etcd keep the last writes in its log.${hint} ` +
      "If you give up after this, put the copy back before the other members start",
    commands: [`quorate recover commit-log --data-dir ${folder}`],
  };
}

function checkStep(seed: Seed): Step {
  return {
    what: "Check that it serves, and is the only member listed. If not, put the copy back and upgrade etcd",
    commands: [["wait", "--for", "quorum"], ["member", "list"]].map((words) =>
      commandLine("quorate", ...words, ...seed.through)
    ),
  };
}

function joinCommand({ id, name, peerUrls }: Member, seed: Seed, ...rest: string[]): string {
  const flags = ["--peer-urls", peerUrls.join(","), ...seed.through];
  return commandLine("quorate", "member", "join", name || id, ...flags, ...rest);
}

function plainSteps(seed: Seed, others: Member[]): Step[] {
  const label = memberLabel(seed);
  const restart = "systemctl daemon-reload && systemctl restart etcd";
  return [
    { what: `${STOP}. The commands take etcd to be the unit etcd.service`, commands: ["systemctl stop etcd"] },
    {
      what: `On ${label}, set DATA to etcd's data folder, and copy that. If etcd has a --wal-dir, copy that too`,
      commands: ['cp -a "${DATA:?}" "${DATA%/}.copy-$(date +%s)"'],
    },
    commitStep(seed, '"${DATA:?}"', " If etcd has a --wal-dir, give that instead."),
    {
      what: `On ${label}, start etcd with --force-new-cluster. Under --config-file, set it in that file. ${LOSS}`,
      commands: [
        `mkdir -p ${join(DROP_IN, "..")}`,
        `printf '[Service]\\nEnvironment=ETCD_FORCE_NEW_CLUSTER=true\\n' > ${DROP_IN}`,
        restart,
      ],
    },
    checkStep(seed),
    {
      what: "Take that setting away and restart etcd. Left in place, it drops the others at each start",
      commands: [`rm ${DROP_IN}`, restart],
    },
    ...others.map((member) => ({
      what: `On ${memberLabel(member)}, set DATA too, move any --wal-dir away, and join afresh. ` +
        "Give the file that its unit reads as --env-file. " +
        "Under --config-file etcd ignores that file, so leave out all from --env-file on, set the printed values in " +
        `the configuration, and start etcd yourself. ${RESUME}`,
      commands: [
        'mv "${DATA:?}/member" "$DATA/member.old-$(date +%s)" && ' +
        joinCommand(member, seed, "--env-file", "/etc/default/etcd", "--", "systemctl", "start", "etcd"),
      ],
    })),
    { what: "Start the API servers, in whichever way they are run", commands: [] },
  ];
}

/** The others rejoin as etcd members only. `kubeadm join` would need a running API server, and a reset node. */
function kubeadmSteps(seed: Seed, others: Member[], { dir, dataDir, walDir }: KubeadmNode): Step[] {
  const label = memberLabel(seed);
  const wal = walDir ? [walDir] : [];
  const [running, stopped] = [join(dir, "manifests"), join(dir, "stopped")];
  const [manifest, edited] = ["etcd.yaml", "edited.yaml"].map((name) => commandLine(join(stopped, name)));
  const start = (name: string): string => commandLine("mv", join(stopped, name), running);
  // The kubelet must never see a half-written manifest, nor one that the edit has missed.
  const startEdited = (script: string, proof: string): string =>
    `sed -E ${script} ${manifest} > ${edited} && grep -q -e ${proof} ${edited} && ` +
    `mv ${edited} ${commandLine(join(running, "etcd.yaml"))}`;
  const joining = startEdited(
    '-e "/- --initial-cluster-state=/d" -e "s|^( *- --initial-cluster)=.*|\\1=$ETCD_INITIAL_CLUSTER\\n\\1-state=existing|"',
    "--initial-cluster-state=existing",
  );
  return [
    {
      what: STOP,
      commands: [
        commandLine("mkdir", "-p", stopped),
        commandLine("mv", join(running, "etcd.yaml"), join(running, "kube-apiserver.yaml"), stopped),
        "while pidof etcd; do sleep 1; done",
      ],
    },
    {
      what: `On ${label}, copy etcd's data folder`,
      commands: [dataDir, ...wal].map((folder) => withDate("cp -a", folder, ".copy-")),
    },
    commitStep(seed, commandLine(walDir ?? dataDir)),
    {
      what: `On ${label}, start etcd with --force-new-cluster. ${LOSS}`,
      commands: [startEdited("'s|^( *- )etcd$|&\\n\\1--force-new-cluster|'", "--force-new-cluster")],
    },
    checkStep(seed),
    {
      what: `On ${label}, take that flag away, since it drops the others at each start, and start the API server`,
      commands: [start("etcd.yaml"), start("kube-apiserver.yaml")],
    },
    ...others.map((member) => ({
      what: `On ${memberLabel(member)}, join afresh. ` +
        `If that machine is gone, "kubeadm join" can add another by now. ${RESUME}`,
      commands: [
        [
          ...[join(dataDir, "member"), ...wal].map((folder) => withDate("mv", folder, ".old-")),
          joinCommand(member, seed, "--", "sh", "-c", joining),
          start("kube-apiserver.yaml"),
        ].join(" && "),
      ],
    })),
  ];
}

function rancherSteps(seed: Seed, node: RancherNode): Step[] {
  const label = memberLabel(seed);
  return [
    { what: STOP, commands: stopCommands(node, "stop") },
    {
      what: `On ${label}, copy the database. The reset keeps this member alone. ${LOSS}`,
      commands: [withDate("cp -a", join(node.dir, "server/db"), ".copy-")],
    },
    commitStep(seed, commandLine(join(node.dir, "server/db/etcd"))),
    ...resetSteps(node, label),
    checkStep(seed),
    ...rejoinSteps(node, hostIn(seed.peerUrls[0]) ?? seed.name),
  ];
}
