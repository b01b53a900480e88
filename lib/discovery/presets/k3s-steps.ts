// The steps by which k3s and RKE2 rebuild their own cluster around one server.
import { join } from "node:path";
import { formatAddress } from "../../core/endpoint.ts";
import { commandLine, type Step, withDate } from "../../core/steps.ts";
import { type Rancher, SUPERVISOR_PORTS } from "./k3s.ts";

export interface RancherNode {
  name: Rancher;
  dir: string;
}

export function unitOf({ name }: RancherNode): string {
  return name === "rke2" ? "rke2-server" : name;
}

/** RKE2's etcd is a static pod, which outlives the service. */
export function stopCommands(node: RancherNode, verb: "stop" | "disable --now"): string[] {
  return [`systemctl ${verb} ${unitOf(node)}`, ...node.name === "rke2" ? ["rke2-killall.sh"] : []];
}

/** `where` names the server that is reset, and `flags` say what to restore there, if anything. */
export function resetSteps(node: RancherNode, where: string, flags: string[] = []): Step[] {
  const unit = unitOf(node);
  // A reset is refused while `server:` is set, and a flag outranks the configuration file.
  const reset = commandLine(node.name, "server", "--cluster-reset", ...flags, `--data-dir=${node.dir}`, "--server=");
  return [
    {
      what: `On ${where}, look for flags and variables that only its unit, or an EnvironmentFile of the unit, has`,
      commands: [`systemctl cat ${unit}`],
    },
    {
      what: `On ${where}, add those, other than --server, to the reset, and run`,
      commands: [`${reset} && systemctl start ${unit}`],
    },
  ];
}

/** A server with no data and no `server:` setting, as the first one has, would found a second, empty cluster. */
export function rejoinSteps(node: RancherNode, seedHost: string): Step[] {
  const unit = unitOf(node);
  const folder = `/etc/rancher/${node.name}/config.yaml.d`;
  const file = `${folder}/zz-rejoin.yaml`;
  const db = join(node.dir, "server/db");
  const settings = [
    `server: https://${formatAddress({ transport: "tcp", hostname: seedHost, port: SUPERVISOR_PORTS[node.name] })}`,
    `token-file: ${JSON.stringify(join(node.dir, "server/token"))}`,
    ...node.name === "k3s" ? ["cluster-init: false"] : [],
  ];
  return [
    {
      what: "On each other server, name the one that was reset. Without this, the first server founds an empty cluster",
      commands: [`mkdir -p ${folder}`, `${commandLine("printf", "%s\\n", ...settings)} > ${file}`],
    },
    {
      what: "On each other server, one at a time, run this. If it prints flags instead, take them out of the unit, " +
        "run systemctl daemon-reload, and try again",
      commands: [[
        `test -s ${file}`,
        `! systemctl cat ${unit} | grep -Eo -e '--(cluster-init|server)\\b'`,
        withDate("mv", db, ".old-"),
        `systemctl start ${unit}`,
      ].join(" && ")],
    },
  ];
}
