// @plan etcd=3.7,3.5 seconds=15 cores=0.35
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { parseEndpoint } from "../../../lib/core/endpoint.ts";
import { EtcdClient } from "../../../lib/etcd/client.ts";
import { getStatus } from "../../../lib/etcd/status.ts";
import { directRoute } from "../../../lib/net/route.ts";
import { TlsFiles } from "../../../lib/net/tls-files.ts";
import { startCluster } from "../../rig/cluster.ts";
import { createAuthority } from "../../rig/pki.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("a failed connection names its cause", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  using folder = tempFolder();
  const [member] = cluster.members;
  const { ca, cert, key } = cluster.tls!;
  const stranger = await (await createAuthority(folder.path, "other")).issue("stranger", { usage: "client" });
  const expired = await cluster.authority!.issue("expired", { usage: "client", days: -1 });
  const small = await cluster.authority!.issue("small", { usage: "client", keyType: "rsa1024" });
  const list = (url: string, ...flags: string[]) => quorate(["member", "list", "--json", "--endpoints", url, ...flags]);
  const identity = ["--cert", cert, "--key", key];

  await t.step("the right files work, by IP address and with no scheme", async () => {
    const result = await list(member.host, "--cacert", ca, ...identity);
    assert.equal(result.code, 0, result.stderr);
    assert.equal(result.json().clusterId, cluster.id);
    assert.equal(result.json().members[0].id, member.id);
  });

  await t.step("with no --cacert, the machine's CAs count", async () => {
    const result = await quorate(["health", "--endpoints", member.clientUrl, ...identity], {
      env: { SSL_CERT_FILE: ca },
    });
    assert.equal(result.code, 0, result.stderr);
  });

  const cases: [string, string, string[], number, RegExp][] = [
    ["a wrong CA", member.clientUrl, ["--cacert", stranger.ca, ...identity], 7, /not signed by the given CA/],
    ["no CA", member.clientUrl, identity, 7, /unknown CA; give etcd's CA with --cacert/],
    ["no client certificate", member.clientUrl, ["--cacert", ca], 7, /requires a client certificate/],
    [
      "a foreign client certificate",
      member.clientUrl,
      ["--cacert", ca, "--cert", stranger.cert, "--key", stranger.key],
      7,
      /rejected our client certificate/,
    ],
    [
      "an expired client certificate",
      member.clientUrl,
      ["--cacert", ca, "--cert", expired.cert, "--key", expired.key],
      7,
      /client certificate/,
    ],
    ["a key of another certificate", member.clientUrl, ["--cert", cert, "--key", stranger.key], 2, /does not match/],
    ["a key that is too small", member.clientUrl, ["--cert", small.cert, "--key", small.key], 2, /under 2048 bits/],
    [
      "its own certificate as the CA",
      member.clientUrl,
      ["--cacert", member.tls!.server.cert, ...identity],
      7,
      /given as the CA/,
    ],
    ["a missing file", member.clientUrl, ["--cacert", folder.file("none")], 2, /cannot read the CA file/],
    ["plain HTTP to a TLS port", `http://${member.address}`, [], 4, /if it uses TLS/],
    ["a closed port", `${member.host}:1`, [], 4, /connection refused/],
    ["another cluster", member.clientUrl, [...cluster.tlsFlags, "--cluster-id", "abc"], 5, /not to abc/],
  ];
  for (const [name, url, flags, code, message] of cases) {
    await t.step(name, async () => {
      const result = await list(url, ...flags);
      assert.equal(result.code, code, result.stderr);
      assert.match(result.json().error.message, message);
    });
  }

  const unfit = [
    [{ days: -1 }, /its certificate expired at \d{4}-/],
    [{ notBefore: new Date(Date.now() + 86_400_000) }, /its certificate is not valid until \d{4}-/],
    [{ usage: "client" }, /lacks serverAuth/],
    [{ keyType: "rsa1024" }, /under 2048 bits/],
  ] as const;
  for (const [options, message] of unfit) {
    await t.step(`the right CA's certificate, with ${Object.keys(options)} wrong`, async () => {
      await cluster.authority!.issue("server-1", { hosts: [member.host], ...options });
      const result = await list(member.clientUrl, ...cluster.tlsFlags);
      assert.equal(result.code, 7, result.stderr);
      assert.match(result.json().error.message, message);
    });
  }
});

Deno.test("a member's orderly stop ends idle and busy connections, and the next call dials afresh", async () => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const [member] = cluster.members;
  const { ca: cacert, cert, key } = cluster.tls!;
  const transport = { tls: await TlsFiles.load({ cacert, cert, key }), route: directRoute, dialTimeoutMs: 20_000 };
  const call = { signal: new AbortController().signal, timeoutMs: 30_000 };
  const [idle, busy] = [0, 1].map(() => new EtcdClient(parseEndpoint(member.clientUrl), transport));
  await getStatus(idle, call);
  const watch = busy.stream("Watch", "Watch", { create_request: { key: Buffer.from("k") } }, call);
  await watch.next();
  const ended = assert.rejects(watch.next(), { kind: "unavailable" });
  await member.stop();
  await ended;
  await member.start();
  for (const client of [idle, busy]) {
    assert.equal((await getStatus(client, call)).header.memberId, member.id);
    client.close();
  }
});
