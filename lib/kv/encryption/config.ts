import { Buffer } from "node:buffer";
import { parseDocument } from "yaml";
import { blaming, QuorateError } from "../../core/errors.ts";
import { valueAt } from "../../core/json.ts";
import { quote } from "../../core/text.ts";
import { requireModestYaml } from "../../core/yaml-limits.ts";
import { type CipherName, CIPHERS } from "./ciphers.ts";
import { formatResource, NEVER_ENCRYPTED, parseResource, type Resource } from "./resource.ts";

export interface LocalKey {
  provider: CipherName;
  keyName: string;
  secret: Buffer;
  /** What the values that it wrote start with. */
  prefix: Buffer;
}

/** One way to store a value. A provider with several keys gives one for each. */
export type Transformer = LocalKey | { provider: "identity" } | { provider: "kms"; keyName: string };

/** By resource, as `formatResource` spells it. The first of a list writes. */
export type EncryptionConfig = Map<string, Transformer[]>;

const PROVIDERS = ["identity", "kms", ...Object.keys(CIPHERS)];

const mistake = (why: string): QuorateError => new QuorateError("usage", why);

/** Reads kube-apiserver's EncryptionConfiguration. `what` names the file. Errors never quote a secret. */
export function parseEncryptionConfig(text: string, what: string): EncryptionConfig {
  requireModestYaml(text, what);
  return blaming(what, () => readRules(parseYaml(text)));
}

function parseYaml(text: string): unknown {
  // Every scalar stays a string: a key may be named 1 or 2024-01-01. The parser's own messages quote the source.
  const document = parseDocument(text, { schema: "failsafe", merge: true, logLevel: "silent" });
  const [error] = document.errors;
  if (error) {
    const problem = error.code.toLowerCase().replaceAll("_", " ");
    throw mistake(`line ${error.linePos?.[0].line ?? 1} is not valid YAML or JSON (${problem})`);
  }
  try {
    return document.toJS();
  } catch {
    throw mistake("an alias is undefined, or used too often");
  }
}

function requireList(value: unknown, name: string, path: string): [unknown, string][] {
  const list = valueAt(value, name);
  if (!Array.isArray(list) || list.length === 0) throw mistake(`${path}${name} must be a list, and not empty`);
  return list.map((item, index) => [item, `${path}${name}[${index}]`]);
}

function requireText(value: unknown, path: string): string {
  if (typeof value !== "string" || value.trim() === "") throw mistake(`${path} must be text, and not empty`);
  return value;
}

function readRules(document: unknown): EncryptionConfig {
  if (valueAt(document, "kind") !== "EncryptionConfiguration" && valueAt(document, "kind") !== "EncryptionConfig") {
    throw mistake("its kind is not EncryptionConfiguration; give kube-apiserver's --encryption-provider-config");
  }
  const config: EncryptionConfig = new Map();
  for (const [rule, path] of requireList(document, "resources", "")) {
    const transformers = requireList(rule, "providers", `${path}.`).flatMap(([provider, at]) =>
      readProvider(provider, at)
    );
    for (const [item, at] of requireList(rule, "resources", `${path}.`)) {
      const written = requireText(item, at).trim();
      const resource = parseResource(written);
      if (!/^(\*\.\*|\*\.[a-z\d.-]*|[a-z\d-]+(\.[a-z\d.-]*)?)$/.test(written)) {
        throw mistake(`${at} must be in lower case, like secrets, deployments.apps, *.apps, *. or *.*`);
      }
      const mask = [`*.${resource.group}`, "*.*"].find((wildcard) => config.has(wildcard));
      if (mask) throw mistake(`${quote(written)} is masked by the earlier ${quote(mask)}; put it first`);
      const name = formatResource(resource);
      config.set(name, [...config.get(name) ?? [], ...transformers]);
    }
  }
  return config;
}

function readProvider(entry: unknown, path: string): Transformer[] {
  // A JSON writer may spell the other providers out as null.
  const named = PROVIDERS.filter((name) => typeof valueAt(entry, name) === "object" && valueAt(entry, name) !== null);
  if (named.length !== 1) {
    throw mistake(`${path} must have exactly one of ${PROVIDERS.join(", ")}; the first is written "identity: {}"`);
  }
  const [name] = named;
  const settings = valueAt(entry, name);
  if (name === "identity") return [{ provider: name }];
  if (name === "kms") return [{ provider: name, keyName: requireText(valueAt(settings, "name"), `${path}.kms.name`) }];
  const provider = name as CipherName;
  return requireList(settings, "keys", `${path}.${provider}.`).map(([key, at]) => {
    const keyName = requireText(valueAt(key, "name"), `${at}.name`);
    const encoded = requireText(valueAt(key, "secret"), `${at}.secret`).replace(/\s/g, "");
    const secret = Buffer.from(encoded, "base64");
    if (!/^[A-Za-z\d+/]+={0,2}$/.test(encoded) || encoded.length % 4 !== 0) throw mistake(`${at}.secret is not base64`);
    const { keyBytes } = CIPHERS[provider];
    if (!keyBytes.includes(secret.length)) {
      throw mistake(`${at}.secret has ${secret.length} bytes, but ${provider} takes ${keyBytes.join(" or ")}`);
    }
    return { provider, keyName, secret, prefix: Buffer.from(`k8s:enc:${provider}:v1:${keyName}:`) };
  });
}

/** The rule for a resource: its own, else its group's wildcard, else the general one. */
export function ruleFor(config: EncryptionConfig, { name, group }: Resource): Transformer[] | undefined {
  if (group === undefined && NEVER_ENCRYPTED.includes(name)) return undefined;
  const own = group === undefined
    ? [...config.keys()].find((known) => parseResource(known).name === name)
    : formatResource({ name, group });
  return config.get(own ?? name) ?? config.get(`*.${group ?? ""}`) ?? config.get("*.*");
}
