// @plan etcd=3.7 seconds=124 cores=0.6
// Every shell block of the manual.
import assert from "node:assert/strict";
import { PATHS } from "../../../lib/k3s/format.ts";
import { readFlags } from "../../../lib/cli/flags.ts";
import { globalFlags } from "../../../lib/cli/global-flags.ts";
import { parseCommandLine } from "../../../lib/cli/parse.ts";
import { startExampleNode } from "../../rig/example-node.ts";
import { blocksFor, manualBlocks as blocks, ON_SERVERS } from "../../rig/manual.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun } from "../../rig/process.ts";

const EXAMPLE = "sh -e /mnt/example.sh";
const ETCDCTL = "etcdctl --cacert ca.crt --cert client.crt --key client.key --endpoints";
const SNAPSHOT = "/var/backups/etcd/quorate-cp1-1767225600";
const K3S = "/var/lib/rancher/k3s/server";
const ENCRYPTION = JSON.stringify({
  apiVersion: "apiserver.config.k8s.io/v1",
  kind: "EncryptionConfiguration",
  resources: [{
    resources: ["secrets"],
    providers: [{ aesgcm: { keys: [{ name: "a", secret: btoa("k".repeat(32)) }] } }],
  }],
});

/** For a block that runs until it is stopped. */
const runUntil = (condition: string) =>
  `setsid ${EXAMPLE} & pid=$!
  until ${condition}; do kill -0 $pid; sleep 0.1; done
  kill -TERM -$pid; while kill -0 -$pid 2> /dev/null; do sleep 0.02; done`;
const PROXIES = runUntil(`${ETCDCTL} https://127.0.0.1:23790 put through proxy`);
// The members share the node's files, so the others only need their restarts.
const CA_PHASE = `${EXAMPLE}; for n in 2 3; do stop-member $n; start-member $n; quorate wait; done`;
const membersAre = (names: string) =>
  `test "$(${ETCDCTL} https://10.0.0.1:2379 member list | grep 'false$' | cut -d, -f3 | sort | xargs)" = "${names}"`;

/** In order, on one node: the script that sets the scene, runs the block and checks what it did. */
const RUN: Record<string, string> = {
  "install: install -m 755": `cp /mnt/bin/quorate dist; ${EXAMPLE}; /usr/local/bin/quorate --version`,
  "getting-started: cat >> /etc/default/quorate": `new-cluster node-1 node-2 node-3; ${EXAMPLE}`,
  "getting-started: quorate status": `QUORATE_PRESET=none ${EXAMPLE}`,
  // The proxy runs as the service would, on the settings file alone.
  "getting-started: etcdctl": `(set -a; . /etc/default/quorate; exec quorate proxy --preset none) & pid=$!
    until ${EXAMPLE}; do kill -0 $pid; sleep 0.1; done
    kill $pid; wait $pid`,
  "run-the-proxy: quorate proxy": PROXIES,
  // After the proxy's write, which the restore must bring back.
  "getting-started: quorate snapshot save": `${EXAMPLE}; ls /var/backups/etcd/quorate-cp1-*`,
  "restore: quorate adopt": `${EXAMPLE}; grep -r c6c4c07dce23e76e /var/lib/quorate`,
  "connect: quorate member list": EXAMPLE,
  "check-health: quorate health": EXAMPLE,
  "check-health: quorate status": EXAMPLE,
  // Exit 3 is a finding, such as a known fault of this etcd release.
  "check-health: quorate doctor": `${EXAMPLE} || test $? = 3`,
  "check-health: quorate member list": EXAMPLE,
  "find-the-load: quorate top": EXAMPLE,
  "find-the-load: quorate du --top": EXAMPLE,
  "monitor: quorate metrics": `mkdir -p /var/lib/prometheus/node-exporter; ${EXAMPLE}
    grep quorate_backup_age_seconds /var/lib/prometheus/node-exporter/quorate.prom`,
  "keys: quorate kv list": EXAMPLE,
  "keys: quorate kv delete": EXAMPLE,
  "keys: quorate kv get": `echo '${ENCRYPTION}' > enc.yaml
    echo secret | quorate kv put /registry/secrets/default/db --encryption-config enc.yaml
    ${EXAMPLE}; grep -x secret db.bin`,
  "defragment: quorate defrag": EXAMPLE,
  "defragment: quorate compact": runUntil("grep -q 'compacting every' /run/log"),
  "nospace: quorate recover nospace": EXAMPLE,
  "nospace: quorate kv list": `echo event | quorate kv put /registry/events/default/a
    ${EXAMPLE}; test "$(quorate kv list /registry/events/ --count)" = 0`,
  // Its first command is meant to fail, so this one runs without -e.
  "k3s-bootstrap: quorate bootstrap check": `export QUORATE_PRESET=kubeadm K3S_TOKEN=secret
    mkdir -p ${K3S}/tls/etcd ${K3S}/cred
    for file in ${Object.values(PATHS).join(" ")}; do echo stored > ${K3S}/$file; done
    quorate bootstrap save --dir ${K3S}; echo newer > ${K3S}/tls/server-ca.crt
    sh /mnt/example.sh
    grep stored ${K3S}/tls/server-ca.crt; grep newer /root/k3s-before-restore/tls/server-ca.crt; rm -r /var/lib/rancher`,
  "reboot: quorate maintenance begin": `${EXAMPLE}; quorate wait; quorate maintenance list | grep 'new kernel'`,
  "reboot: quorate maintenance end": `${EXAMPLE}; quorate maintenance list --json | grep '"reservations": *\\[\\]'`,
  "reboot: quorate maintenance run": `${EXAMPLE}; quorate health`,
  "upgrade-etcd: quorate maintenance run": `${EXAMPLE}; quorate health`,
  "change-ca: kubeadm init": `cp /etc/kubernetes/pki/etcd/ca.crt first.crt; ${EXAMPLE}`,
  "change-ca: cat > /root/restart-pods": EXAMPLE,
  "change-ca: quorate maintenance run --self --reason trust": CA_PHASE,
  "change-ca: quorate maintenance run --self --reason reissue": CA_PHASE,
  // The later blocks get their certificates anew too.
  "change-ca: quorate maintenance run --self --reason drop": `${CA_PHASE}
    if quorate health --cacert ca.crt --cert client.crt --key client.key; then false; fi
    pki=/etc/kubernetes/pki/etcd; cp $pki/ca.crt .; cp $pki/healthcheck-client.crt client.crt; cp $pki/healthcheck-client.key client.key
    if cmp -s ca.crt first.crt; then false; fi`,
  "continuous-backup: quorate snapshot save": runUntil("grep -q journalling /run/log"),
  "continuous-backup: quorate snapshot list": `${EXAMPLE} | grep RESTORABLE`,
  "continuous-backup: quorate snapshot verify": EXAMPLE,
  "continuous-backup: quorate snapshot build": `${EXAMPLE}; quorate kv get through --snapshot moment.db`,
  // The journal is not ten minutes old, and has stopped.
  "continuous-backup: quorate snapshot restore": `
    end=$(quorate snapshot list /var/backups/etcd --json | grep -o '"until": *"[^"]*"' | cut -d'"' -f4)
    sed -i "s/--at 10m/--at $end/" /mnt/example.sh; ${EXAMPLE}
    rm -r /var/lib/etcd/member /var/backups/etcd/journal`,
  "back-up: quorate snapshot verify": EXAMPLE,
  "back-up: quorate snapshot drill": `${EXAMPLE} | grep '^restored [0-9]* key'`,
  "restore: quorate snapshot list": EXAMPLE,
  "lost-quorum: quorate recover plan": `stop-member 2 3; ${EXAMPLE}`,
  "restore: mv /var/lib/etcd": `stop-member 1; mv /var/lib/etcd-1 /var/lib/etcd; ${EXAMPLE}`,
  "restore: quorate snapshot restore /var": `cp /var/backups/etcd/quorate-cp1-* etcd.db; cp etcd.db ${SNAPSHOT}
    ${EXAMPLE}; rm -r /var/lib/etcd/member`,
  "restore: quorate snapshot restore etcd.db": `${EXAMPLE}
    mv /var/lib/etcd /var/lib/etcd-1; start-member 1; quorate wait; quorate kv get through`,
  "connect: quorate status --user": `mkdir /etc/quorate; echo secret > /etc/quorate/password
    for words in "user add root:secret" "user grant-role root root" "auth enable"; do
      ${ETCDCTL} https://10.0.0.1:2379 $words
    done
    ${EXAMPLE}`,
  "add-member: quorate member add cp4": `new-cluster cp1; ${EXAMPLE}; ${membersAre("cp1 cp4")}`,
  "add-member: quorate member join cp4": `new-cluster cp1 cp2; ${EXAMPLE}; ${membersAre("cp1 cp2 cp4")}`,
  "replace-member: quorate member replace cp2": `new-cluster cp1 cp2 cp3; stop-member 2
    ${EXAMPLE}; ${membersAre("cp1 cp3 cp4")}`,
  // No member has the example's ID, so this is the rerun that finds the old member gone.
  "replace-member: quorate member replace 8e9e": `rm -r /var/lib/etcd-2; ${EXAMPLE}; ${membersAre("cp1 cp2 cp3 cp4")}`,
  "remove-member: quorate member remove cp3": `${EXAMPLE}; ${membersAre("cp1 cp2 cp4")}`,
  "change-address: quorate member update":
    `new-cluster cp1 cp2 cp3; ${EXAMPLE}; quorate member list | grep 10.0.0.33:2380`,
};

/** Why not, or which test does the same. */
const NOT_RUN: Record<string, string> = {
  "README: npx": "it starts these tests; package.test.ts runs the build",
  "getting-started: npx": "package.test.ts makes the packages",
  "getting-started: sha256sum": "package.test.ts installs the .deb under a private root",
  "install: sha256sum --check --ignore-missing SHA256SUMS": "package.test.ts installs both under a private root",
  "getting-started: systemctl enable": "it needs a running systemd",
  "back-up: quorate snapshot save": "it needs S3: snapshot-s3.test.ts. Getting started saves to a folder",
  "connect: quorate health --kubeconfig": "it needs an API server: kubeconfig.test.ts",
  "connect: quorate health --discovery-srv": "it needs a name server: presets.test.ts",
  "connect: quorate health --endpoints 10.0.0.1 --egress-proxy": "it needs three proxies: egress.test.ts",
  "connect: quorate proxy --server": "it needs a supervisor: supervisor.test.ts",
  "script-members: quorate member join m2": "member-lifecycle.test.ts runs this very block",
  "retire-encryption-key: quorate kv list --key-prefix /registry --encryption-report":
    "it needs an API server: kv-apiserver.test.ts",
  ...Object.fromEntries(
    ["history --key-prefix", "get", "restore --dry-run", "restore --key-prefix", "history /flags", "list"]
      .concat("restore --namespace")
      .map((words) => [`get-data-back: quorate kv ${words}`, "kv-past-apiserver.test.ts runs this very block"]),
  ),
  "upgrade-etcd: quorate node restart --downgrade": "release/first-minutes.test.ts runs this very block",
  "production: quorate node up": "node/production.test.ts runs it on the guide's own file",
  "production: quorate node list": "node/production.test.ts",
  "take-over: quorate node hand-back": "it needs systemd: the tests in take-over/",
  "take-over: quorate node take-over": "the same",
  "patroni: etcdctl role add": "patroni.test.ts runs this very block",
  "development/testing: deno task test": "it starts these tests",
  "development/testing: deno task chaos": "it takes minutes; chaos.test.ts runs a short seed",
  "development/testing: deno task robustness": "it takes minutes; robustness.test.ts runs a short round",
  "development/testing: deno task power-cuts": "it takes a quarter of an hour",
  "development/testing: deno task soak": "it takes half an hour",
};

Deno.test("every shell block is run, or listed with the reason why not", () => {
  const keys = [...Object.keys(RUN), ...Object.keys(NOT_RUN), ...Object.values(ON_SERVERS)];
  const listed = new Set(keys.flatMap(blocksFor));
  assert.deepEqual(blocks.filter((block) => !listed.has(block)).map(({ page, title }) => `${page}: ${title}`), []);
  // The .deb's block and the tarball's begin alike, and so do a take-over and its dry run, and two changes of the CA.
  const expected = (key: string) =>
    /^(install: sha256sum|take-over: quorate node take|change-ca: quorate cert rotate-ca$)/.test(key) ? 2 : 1;
  assert.deepEqual(keys.filter((key) => blocksFor(key).length !== expected(key)), [], "each key names one block");
});

Deno.test("every shell block is valid, and the parser accepts its calls of quorate", async () => {
  for (const { script, calls, page } of blocks) {
    await mustRun("sh", ["-n", "-c", script]);
    for (const call of calls) {
      await assert.doesNotReject(async () => {
        // The scripts' arguments are URLs, and 1 will do for a name or a count.
        const args = call.map((word) => word.replace(/\$\d/g, "https://10.0.0.1:2380").replace(/\$\w+/g, "1"));
        const parsed = await parseCommandLine(args);
        if (typeof parsed !== "string") readFlags({ ...globalFlags, ...parsed.command.flags }, parsed.given, {});
      }, `${page}: quorate ${call.join(" ")}`);
    }
  }
});

namespaceTest("the manual's shell blocks run as written", async (t) => {
  await using node = await startExampleNode();
  for (const [key, script] of Object.entries(RUN)) {
    await t.step(key, async () => {
      const { code, stdout, stderr } = await node.shell(script, blocksFor(key)[0].script);
      assert.equal(code, 0, stdout + stderr);
    });
  }
});
