import assert from "node:assert/strict";
import { parseEndpoint } from "../../../lib/core/endpoint.ts";
import { FetchProbe } from "../../../lib/etcd/wire/fetch-probe.ts";
import { directRoute } from "../../../lib/net/route.ts";

Deno.test("fetch, which trusts the public roots too, never carries a token over TLS", () => {
  const reaches = (url, login) => FetchProbe.reaches(parseEndpoint(url, { tls: false }), { route: directRoute, login });
  assert.deepEqual(
    [reaches("https://10.0.0.1:2379", {}), reaches("https://10.0.0.1:2379"), reaches("http://10.0.0.1:2379", {})],
    [false, true, true],
  );
});
