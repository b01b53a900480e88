// What a command line, and its settings file, ask of a node.
import { resolve } from "node:path";
import { parseLocation } from "../../../backup/store/location.ts";
import { blaming, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { findProgram } from "../../../node/process/program.ts";
import { valuesOfFlag } from "../../../node/rules/flags.ts";
import { parsePeers } from "../../../node/settings/addresses.ts";
import type { NodeSettings } from "../../../node/settings/settings.ts";
import { type GivenSettings, readWantedNode, type WantedNode } from "../../../node/settings/wanted.ts";
import { NodeStore } from "../../../node/state/store.ts";
import type { Context } from "../../context.ts";
import { type Flag, flagName, type Flags, parsed, readFlags, repeated, text, type Values } from "../../flags.ts";
import { signingFlags } from "../cert/signing-flags.ts";
import { isPathFlag, KEPT_IF_LEFT_OUT, readSettingsFile, SECRET_KEYS } from "./settings-file.ts";
import { nodeFlags, savedFlags, settingsFrom } from "./saved-flags.ts";
import { storeOf } from "./shared.ts";

const SAVED_NAMES = Object.keys(savedFlags).map(flagName);

export const settingsFlags = {
  config: text("FILE", 'all settings as YAML, as "quorate node settings" prints them; flags beside it win'),
  ...nodeFlags,
  ...signingFlags,
  unset: repeated(parsed("FLAG", "forget a saved flag, named without its dashes", (name) => {
    if (SAVED_NAMES.includes(`--${name}`)) return `--${name}`;
    throw new QuorateError("usage", `${quote(name)} is not a flag that a node saves`);
  })),
};

export interface SettingsInput {
  store: NodeStore;
  /** As they are saved. */
  flags: string[];
  unset: string[];
  files: Omit<GivenSettings, "flags" | "unset" | "givesUpData">;
  /** It asks for nothing. */
  empty: boolean;
}

export async function readSettingsInput(
  context: Context,
  invocation: { flags: Values<typeof settingsFlags>; given(key: string): string[] },
): Promise<SettingsInput> {
  const { config, unset } = invocation.flags;
  const inFile = config === undefined ? undefined : await context.reading(readSettingsFile(config));
  const given = (key: string): string[] => {
    const typed = invocation.given(key);
    return typed.length > 0 || unset.includes(flagName(key)) ? typed : inFile?.get(key) ?? [];
  };
  blaming(quote(config ?? ""), () => readFlags(savedFlags, given, {}));
  const words = await Promise.all(
    Object.entries(savedFlags as Flags).flatMap(([key, flag]) =>
      given(key).slice(flag.repeatable ? 0 : -1).map(async (value) =>
        `${flagName(key)}=${await lasting(key, flag, value, context.host.env)}`
      )
    ),
  );
  const [
    nodeDir,
    tokenFile = context.globals.tokenFile,
    passwordFile,
    datastoreFile,
    s3CredentialsFile,
    signingCert,
    signingKey,
  ] = [
    "nodeDir",
    "tokenFile",
    "passwordFile",
    "datastoreFile",
    "s3CredentialsFile",
    "signingCert",
    "signingKey",
  ].map((key) => given(key).at(-1));
  const store = nodeDir === undefined ? await storeOf(context) : new NodeStore(nodeDir);
  if (inFile) await refuseEndOfEncryption(store, [...words, ...unset.map((flag) => `${flag}=`)]);
  return {
    store,
    flags: words,
    unset: [...unset, ...inFile ? SAVED_NAMES.filter((flag) => !KEPT_IF_LEFT_OUT.includes(flag)) : []],
    files: { tokenFile, passwordFile, datastoreFile, s3CredentialsFile, signingCert, signingKey },
    empty: !inFile && words.length + unset.length === 0 &&
      (tokenFile ?? passwordFile ?? signingCert ?? signingKey) === undefined,
  };
}

async function refuseEndOfEncryption(store: NodeStore, named: string[]): Promise<void> {
  const [saved, given] = [(await store.readState()).flags, named].map((flags) => valuesOfFlag(flags, "--encrypt-to"));
  if (saved.length === 0 || given.length > 0) return;
  const remedy = "add it, or to save backups in the clear from now on, give --unset encrypt-to";
  throw new QuorateError("refused", `the file has no encrypt-to, and this node encrypts its backups; ${remedy}`);
}

/** `givesUpData`: as with `--rejoin`, or in a reset. */
export async function wantedNodeOf(context: Context, input: SettingsInput, givesUpData: boolean): Promise<WantedNode> {
  const [{ env }, { store, flags, unset, files }] = [context.host, input];
  const parse = (saved: string[]): Promise<NodeSettings> => settingsFrom(saved, store, env);
  return await context.reading(readWantedNode(store, { flags, unset, ...files, givesUpData }, parse, env));
}

/** A value that means the same from any folder, and with any PATH. */
async function lasting(key: string, flag: Flag<unknown>, value: string, env: Record<string, string>): Promise<string> {
  if (key === "etcd" || key === "kine") return await findProgram(value, `--${key}`, env);
  if (key === "peers") return parsePeers(value).join();
  if (key === "s3Proxy" && value.includes("@")) {
    throw new QuorateError("usage", "--s3-proxy is saved, so it may hold no password");
  }
  const location = key === "snapshotTo" ? parseLocation(value) : undefined;
  if (location && "folder" in location) return resolve(location.folder);
  return SECRET_KEYS.includes(key) ? "saved" : isPathFlag(flag) ? resolve(value) : value;
}
