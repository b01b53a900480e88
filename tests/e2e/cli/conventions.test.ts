// @plan etcd=3.7 seconds=12 cores=0.65
import assert from "node:assert/strict";
import { freePort } from "../../rig/addresses.ts";
import { startCluster } from "../../rig/cluster.ts";
import { run } from "../../rig/process.ts";
import { quorate, quorateBinary, spawnQuorate } from "../../rig/quorate.ts";

Deno.test("the command line's conventions", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const [{ clientUrl, host }] = cluster.members;
  const env = { QUORATE_ENDPOINTS: clientUrl };
  const closed = `${host}:1`;

  await t.step("a usage error is exit 2, one line on stderr, and a JSON document if asked", async () => {
    const cases: [string, RegExp][] = [
      ["", /no command was given/],
      ["helth", /unknown command 'helth'.*health/],
      ["member", /"member" needs one of list, id/],
      ["member id", /name a MEMBER, or give --self/],
      ["health extra", /too many arguments.*quorate health --help/],
      ["health --timeout 5", /--timeout: "5" is not a duration/],
      ["health --cacert --quiet", /--cacert needs a value/],
      ["health --password=hunter2", /^(?!.*hunter2).*unknown option '--password'/],
    ];
    for (const [words, message] of cases) {
      const result = await quorate(["--json", ...words.split(" ").filter(Boolean)], { env });
      assert.deepEqual([result.code, result.json().error.kind], [2, "usage"], words);
      assert.match(result.json().error.message, message);
      assert.equal(result.stderr, `error: ${result.json().error.message}\n`);
    }
    assert.equal((await quorate(["helth"], { env })).stdout, "");
  });

  await t.step("help and the version go to stdout", async () => {
    for (
      const [args, text] of [[["--version"], /^quorate \d+\.\d+\.\d+\n$/], [["help", "wait"], /quorate wait --for/]]
    ) {
      const result = await quorate(args);
      assert.deepEqual([result.code, result.stderr], [0, ""]);
      assert.match(result.stdout, text);
    }
  });

  await t.step("a flag wins over QUORATE_*, which wins over ETCDCTL_*", async () => {
    const endpoints = async (env, ...args: string[]) => (await quorate(["endpoints", ...args], { env })).stdout;
    assert.equal(await endpoints({ QUORATE_ENDPOINTS: closed }, "--endpoints", clientUrl), `${clientUrl}\n`);
    assert.equal(await endpoints({ ...env, ETCDCTL_ENDPOINTS: closed }), `${clientUrl}\n`);
    assert.deepEqual(JSON.parse(await endpoints({ ...env, QUORATE_JSON: "1" })).endpoints, [clientUrl]);
    assert.match((await quorate(["health"], { env: { ...env, QUORATE_TIMEOUT: "soon" } })).stderr, /QUORATE_TIMEOUT: /);
  });

  await t.step("a stack trace needs --log-level debug, and JSON logs stay JSON", async () => {
    const fail = (...args: string[]) => quorate(["member", "list", "--endpoints", closed, ...args]);
    assert.match((await fail()).stderr, /^error: .*connection refused\n$/);
    const lines = (await fail("--log-level", "debug", "--log-format", "json")).stderr.trim().split("\n");
    assert.ok(lines.map((line) => JSON.parse(line)).some(({ message }) => /^\s+at /.test(message)));
  });

  await t.step("a closed pipe is no error and keeps the verdict, but a full disk is one", async () => {
    // The FIFO's only reader is closed before the command starts.
    const script = 'rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; "$0" "$@" >&4';
    const options = { cwd: cluster.folder.path, env: { ...env, QUORATE_PRESET: "none" } };
    for (const [args, code] of [[["--help"], 0], [["status"], 0], [["health", "--endpoints", closed], 4]]) {
      const result = await run("sh", ["-c", script, quorateBinary(), ...args], options);
      assert.deepEqual([result.code, result.stderr], [code, ""]);
    }
    assert.equal((await run("sh", ["-c", '"$0" endpoints >/dev/full', quorateBinary()], options)).code, 1);
  });

  await t.step("SIGINT is 130 and SIGTERM is 143", async () => {
    for (const [signal, code] of [["SIGINT", 130], ["SIGTERM", 143]] as const) {
      using listener = Deno.listen({ hostname: host, port: 0 });
      await using child = spawnQuorate(["wait", "--json", "--endpoints", `${host}:${listener.addr.port}`]);
      using _dialled = await listener.accept();
      child.signal(signal);
      const result = await child.exit;
      assert.deepEqual([result.code, result.json().error.kind], [code, "interrupted"]);
    }
  });
});

Deno.test("kv refuses a command line that could mean something else", async () => {
  const cases: [string[], RegExp][] = [
    [["delete", "/a", "--recursive"], /--expect-count/],
    [["delete", "", "--key-prefix", "/registry", "--recursive", "--expect-count", "3"], /key is empty/],
    [["delete", "/a", "--recursive", "--expect-count", "1", "--if-revision", "2"], /for one key/],
    [["get", "/registry/pods/a", "--key-prefix", "/registry"], /already starts with --key-prefix/],
    [["get", "a\\b", "--escaped"], /bad escape/],
    [["list", "--encryption-report", "--limit", "5"], /every value/],
  ];
  for (const [args, message] of cases) {
    const result = await quorate(["kv", ...args, "--endpoints", `127.0.0.1:${freePort()}`]);
    assert.equal(result.code, 2, result.stderr);
    assert.match(result.stderr, message);
  }
});
