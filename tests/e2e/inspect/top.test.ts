// @plan etcd=3.7 seconds=24 cores=0.65
import assert from "node:assert/strict";
import { CONFIG_MAPS, startApiserver } from "../../rig/apiserver.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { openTerminal } from "../../rig/terminal.ts";
import { until } from "../../rig/wait.ts";
import { Writer } from "../../rig/writers.ts";

/** Writes one key until it is disposed. */
function keepWriting(url: string, key: string): Writer {
  const client = new EtcdClient(url);
  return new Writer({ put: () => client.put(key, "x"), close: () => client.close() }, {});
}

Deno.test("top", async (t) => {
  await using cluster = await startCluster();
  const leader = await cluster.leader();
  const top = (...args: string[]) => quorate(["top", ...args, ...cluster.quorateFlags]);

  await t.step("names a hot key and a flood of events, in one report", async () => {
    await using _hot = keepWriting(leader.clientUrl, "/app/locks/hot");
    await using child = spawnQuorate(["top", "--for", "2s", "--json", "--log-level", "debug", ...cluster.quorateFlags]);
    await child.waitForLog("counting writes");
    await fill(cluster, 3000 * 50, { prefix: "/registry/events/default/", valueBytes: 50 });
    const { keys, prefixes, members, exact } = (await child.exit).json();
    assert.deepEqual([keys[0].key, keys[0].writer, keys.length, exact], ["/app/locks/hot", null, 10, false]);
    assert.equal(keys[0].bytes, keys[0].writes * "/app/locks/hotx".length);
    assert.deepEqual(prefixes.map(({ prefix }) => prefix), ["/registry/events/", "/app/locks/"]);
    assert.equal(prefixes[0].bytes, prefixes[0].writes * ("/registry/events/default/00000000".length + 50));
    assert.deepEqual(members.map(({ role }) => role).sort(), ["follower", "follower", "leader"]);
    assert.ok(members.every(({ syncMs, commitMs, lag }) => [syncMs, commitMs, lag].every(Number.isFinite)));
  });

  await t.step("refuses what cannot give a report", async () => {
    for (const args of [["--for", "5"], ["--for", "0"], ["--timeout", "2s"], ["--sort", "size"], ["--depth", "0"]]) {
      assert.equal((await top(...args)).code, 2, args.join(" "));
    }
  });

  await t.step("is a live screen on a terminal", async (t) => {
    const long = `/app/\x1b[2J/${"long/".repeat(16)}end`;
    await using _hot = keepWriting(leader.clientUrl, long);
    await using terminal = await openTerminal({ QUORATE_ENDPOINTS: cluster.endpoints.join(",") });
    const state = () => terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}");
    const start = async () => {
      await terminal.type("clear; modes=$(stty -g); echo before; quorate top");
      await terminal.shows(/q quits/);
    };
    const assertRestored = async (code: string) => {
      await terminal.shows(/before\n[^]*ready>\s*$/);
      assert.equal(await state(), "0 1 1\n");
      await terminal.type('echo "code $? $(test "$modes" = "$(stty -g)" && echo same) modes"');
      await terminal.shows(new RegExp(`^code ${code} same modes`, "m"));
    };

    await t.step("that fits, shows a key as text, and follows a resize", async () => {
      await start();
      assert.match(await terminal.shows(/KEY\n.* \/app\/\\x1b\[2J.*….*\/end\n/), /^.{73}q quits\n\nNAME +ROLE/);
      assert.equal(await state(), "1 0 0\n");
      await terminal.tmux("resize-window", "-x", "140", "-y", "30");
      await terminal.shows(/^.{133}q quits\n[^]*(long\/){16}end\n/);
      await terminal.tmux("resize-window", "-x", "80", "-y", "24");
    });

    await t.step("that is given back for Ctrl-Z, and for q", async () => {
      await terminal.tmux("send-keys", "C-z");
      await assertRestored("\\d+");
      await terminal.type("fg");
      await terminal.shows(/q quits/);
      await terminal.tmux("send-keys", "q");
      await assertRestored("0");
    });

    for (const [signal, code] of [["SIGINT", "0"], ["SIGTERM", "0"], ["SIGQUIT", "131"], ["SIGHUP", "129"]] as const) {
      await t.step(`that is given back for ${signal}`, async () => {
        await start();
        const shell = (await terminal.tmux("display", "-p", "#{pane_pid}")).trim();
        // The terminal's foreground group is the command that was just typed.
        Deno.kill(Number(Deno.readTextFileSync(`/proc/${shell}/stat`).split(" ")[7]), signal);
        await assertRestored(code);
      });
    }

    await t.step("that is given back before an error is printed", async () => {
      await terminal.type("clear; echo before; quorate top --timeout 1500ms");
      await terminal.shows(/before\nerror: gave up/);
      await assertRestored("4");
    });
  });

  await t.step("goes on when the member that it watches freezes", async () => {
    await using terminal = await openTerminal({ QUORATE_ENDPOINTS: cluster.endpoints.join(",") });
    await terminal.type("quorate top /after/");
    await terminal.shows(/q quits/);
    const watched = await until("one watch", async () => {
      const counts = await Promise.all(cluster.members.map((m) => m.metric("etcd_debugging_mvcc_watcher_total")));
      return counts.reduce((sum, count) => sum + count) === 1 && cluster.members[counts.indexOf(1)];
    });
    const other = cluster.members.find((member) => member !== watched)!;
    await cluster.moveLeader(other);
    watched.freeze();
    await cluster.etcdctl(["put", "/after/freeze", "x"], { member: other });
    await terminal.shows(new RegExp(`${watched.name} +voter +no[^]*/after/freeze`));
  });
});

Deno.test("top names the manager that keeps changing a Kubernetes object", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  await using api = await startApiserver({ etcdUrl: cluster.endpoints });
  await api.request("POST", `${CONFIG_MAPS}?fieldManager=installer`, { metadata: { name: "hot" }, data: { a: "1" } });
  const put = (n: string) => api.request("PATCH", `${CONFIG_MAPS}/hot?fieldManager=runaway`, { data: { n } });
  await using _writer = new Writer({ put, close() {} }, {});
  // Managers' times are in whole seconds.
  await until("a later second", async () => {
    const { managedFields } = (await api.request("GET", `${CONFIG_MAPS}/hot`)).body.metadata;
    return new Set(managedFields.map(({ time }) => time)).size === 2;
  });
  const { stdout } = await quorate(["top", "/registry/configmaps/default/", "--for", "1s", ...cluster.quorateFlags]);
  assert.match(stdout, /KEY\n.* runaway +\/registry\/configmaps\/default\/hot\n/);
});
