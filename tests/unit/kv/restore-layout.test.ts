import assert from "node:assert/strict";
import * as fc from "fast-check";
import {
  definitionKey,
  inKey,
  isBuiltIn,
  isOfNamespace,
  ownerKeys,
  placeOfObject,
  placeUnder,
  serverRoot,
} from "../../../lib/kv/restore/layout.ts";
import type { Outline } from "../../../lib/kv/restore/outline.ts";
import { holds } from "../../rig/fuzz.ts";

const ROOT = "/registry/";
const KINDS: [apiVersion: string, kind: string, folder: string][] = [
  ["v1", "Secret", "secrets"],
  ["v1", "Service", "services/specs"],
  ["v1", "Endpoints", "services/endpoints"],
  ["v1", "Node", "minions"],
  ["v1", "ReplicationController", "controllers"],
  ["apps/v1", "Deployment", "deployments"],
  ["networking.k8s.io/v1", "Ingress", "ingress"],
  ["networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"],
  ["networking.k8s.io/v1", "IPAddress", "ipaddresses"],
  ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "apiextensions.k8s.io/customresourcedefinitions"],
  ["example.com/v1", "Gateway", "example.com/gateways"],
  ["serving.knative.dev/v1", "Service", "serving.knative.dev/services"],
];

function objectOf(apiVersion: string, kind: string, name: string, namespace?: string): Outline {
  return { apiVersion, kind, name, namespace, uid: "1", owners: [], fields: {} };
}

Deno.test("the keys of a namespace", () => {
  const cases: [string, boolean][] = [
    ["namespaces/shop", true],
    ["secrets/shop/db", true],
    ["rolebindings/shop/system:a.b", true],
    ["services/specs/shop/web", true],
    ["services/endpoints/shop/web", true],
    ["example.com/widgets/shop/a", true],
    ["newerthings/shop/a", true],
    ["namespaces/shop-test", false],
    ["secrets/shop-test/db", false],
    ["secrets/default/shop", false],
    ["services/specs/default/shop", false],
    ["example.com/widgets/shop", false],
    ["example.com/shop/a", false],
    ["minions/shop", false],
    ["tenant/secrets/shop/db", false],
  ];
  for (const [path, expected] of cases) assert.equal(isOfNamespace(ROOT, ROOT + path, "shop"), expected, path);
  assert.equal(isOfNamespace(ROOT, "/elsewher/secrets/shop/db", "shop"), false);
});

Deno.test("--key-prefix is the API server's root, unless it is a short cut", () => {
  const cases: [given: string, prefix: string, root: string][] = [
    ["", "/flags/", ROOT],
    [ROOT, "/registry/secrets/", ROOT],
    ["/", "/registry/secrets/", ROOT],
    ["/", "/secrets/", "/"],
    ["/registry/secrets/", "/registry/secrets/shop/", ROOT],
    ["/registry/example.com/widgets/", "/registry/example.com/widgets/shop/", ROOT],
    ["/registry/tenant/", "/registry/tenant/", "/registry/tenant/"],
    ["/own/", "/own/secrets/", "/own/"],
  ];
  for (const [given, prefix, root] of cases) assert.equal(serverRoot(given, prefix), root, `${given} ${prefix}`);
});

Deno.test("only a custom resource has a definition", () => {
  const cases: [string, string | undefined][] = [
    ["example.com/widgets", "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com"],
    ["apiregistration.k8s.io/apiservices", undefined],
    ["services/specs", undefined],
    ["secrets", undefined],
  ];
  for (const [folder, expected] of cases) assert.equal(definitionKey({ root: ROOT, folder }), expected);
  const custom = KINDS.filter(([apiVersion, kind]) => !isBuiltIn(objectOf(apiVersion, kind, "a")));
  assert.deepEqual(custom, KINDS.slice(-2));
});

Deno.test("a copy of an object under another key has no place", () => {
  for (const key of ["/registry/secrets/shop/other", "/registry/secrets/default/db", "shop/db"]) {
    assert.equal(placeOfObject(key, objectOf("v1", "Secret", "db", "shop")), undefined, key);
  }
});

Deno.test("the key, the object and a reference to it agree on its place, under any root", async () => {
  const words = ["shop", "specs", "services", "namespaces"];
  const input = fc.record({
    root: fc.constantFrom(ROOT, "/", "/apps/", "/services/", "/kubernetes.io/", "/registry/tenant/"),
    type: fc.constantFrom(...KINDS),
    namespace: fc.constantFrom(undefined, ...words),
    name: fc.constantFrom("a.b", "system:é", ...words),
  });
  await holds(input, ({ root, type: [apiVersion, kind, folder], namespace, name }) => {
    const key = root + [folder, namespace, inKey(name)].filter((part) => part !== undefined).join("/");
    const object = objectOf(apiVersion, kind, name, namespace);
    const place = { root, folder, namespace };
    assert.deepEqual(placeOfObject(key, object), place);
    assert.deepEqual({ namespace: undefined, ...placeUnder(root, key) }, place);
    assert.equal(isOfNamespace(root, key, "shop"), namespace === "shop");
    assert.ok(ownerKeys({ root, folder: "pods", namespace: namespace ?? "any" }, object).includes(key));
  });
});
