import assert from "node:assert/strict";
import { orServiceAccess, withServiceSettings } from "../../../lib/cli/service-settings.ts";
import { parseEnvironmentFile } from "../../../lib/core/environment-file.ts";
import { givenTlsPaths } from "../../../lib/discovery/choose.ts";
import { findCredentials } from "../../../lib/discovery/login.ts";
import { DEFAULT_SOURCE, resolveAccess } from "../../../lib/discovery/resolve.ts";
import { loggerOf } from "../../../lib/sys/log.ts";

Deno.test("the file is read as systemd reads it", () => {
  const cases = [
    ["A=x#y # z  ", "x#y # z"],
    ["A=x,\\\ny", "x,y"],
    ['A="x,\\\ny"', "x,y"],
    ["A='x\\\nB=y'", "x\\\nB=y"],
    [String.raw`A="\"\$\n"`, String.raw`"$\n`],
    [String.raw`A=x\ y\\`, "x y\\"],
    [`  A = "x" 'y'z"`, 'xyz"'],
    ["#B=1\n;C=2\nA=1\nA=", ""],
  ];
  for (const [text, value] of cases) {
    assert.deepEqual(parseEnvironmentFile(`${text}\nZ=1\n`), { A: value, Z: "1" }, text);
  }
});

Deno.test("a group that the operator has touched takes nothing from the file", async () => {
  const file = "QUORATE_PRESET=kubeadm\nQUORATE_CACERT=ca\nQUORATE_CERT=crt\nQUORATE_KEY=key\n" +
    "QUORATE_USER=service\nETCDCTL_PASSWORD=secret\n";
  const merged = (given, own, more = "") => withServiceSettings({ dialTimeout: 1, ...given }, own, file + more);
  const login = ({ settings, env }) => findCredentials(settings, env);
  const tls = ({ settings, env }) => Object.values(givenTlsPaths(settings, env, true));

  assert.deepEqual(await login(merged({}, { ETCDCTL_PASSWORD: "" })), { user: "service", password: "secret" });
  assert.deepEqual(await login(merged({}, { ETCDCTL_USER: "me:mine" })), { user: "me", password: "mine" });
  await assert.rejects(login(merged({ user: "me" }, {})), /has no password/);
  await assert.rejects(login(merged({ user: "me" }, {}, "QUORATE_PASSWORD_FILE=password")), /has no password/);
  assert.deepEqual(tls(merged({ user: "me" }, {})), ["ca", "crt", "key"]);
  assert.deepEqual(tls(merged({ cert: "mine" }, {})), [undefined, "mine", undefined]);
  assert.deepEqual(tls(merged({}, { ETCDCTL_CACERT: "mine" })), ["mine", undefined, undefined]);
});

Deno.test("the notice comes before any error, and wait never falls back", async () => {
  const folder = await Deno.makeTempDir();
  try {
    const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
    const endpoints = `127.0.0.1:${listener.addr.port}`;
    listener.close();
    const logged: string[] = [];
    const options = { env: {}, log: loggerOf((level) => logged.push(level)), signal: new AbortController().signal };
    const given = { preset: "none", dialTimeout: 1000 };
    const access = { ...await resolveAccess({ ...given, endpoints }, options), source: DEFAULT_SOURCE };
    const file = `${folder}/quorate`;
    const run = async (command: string, text: string) => {
      await Deno.writeTextFile(file, text);
      const { source } = await orServiceAccess(command, access, given, options, file);
      return [source, ...logged.splice(0)];
    };
    const named = `QUORATE_ENDPOINTS=${endpoints}\n`;
    assert.deepEqual(await run("health", named), [file, "info"]);
    assert.deepEqual(await run("wait", named), [DEFAULT_SOURCE]);
    assert.deepEqual(await run("health", `#${named}`), [DEFAULT_SOURCE]);
    assert.deepEqual(await run("health", `${named}QUORATE_CACERT=${folder}/gone`), [DEFAULT_SOURCE, "info", "warn"]);
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});
