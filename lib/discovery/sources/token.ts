import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { readSecret } from "../../sys/files.ts";
import type { AccessSettings } from "../access.ts";
import { type Environment, foreign } from "../choose.ts";
import { isPresent } from "../presets/layout.ts";
import type { Preset } from "../presets/preset.ts";

/** A k3s or RKE2 token. No part of it but `origin` may reach a message. */
export interface Token {
  /** The file or variable, for messages. */
  origin: string;
  text: string;
  caHash?: string;
  user?: string;
  password: string;
  /** A Kubernetes bootstrap token, which has an agent's rights only. */
  bearer: boolean;
}

export function parseToken(text: string, origin: string): Token {
  const bad = (why: string): Error => new QuorateError("usage", `the token in ${origin} ${why}; copy it again, whole`);
  const isBearer = (credentials: string): boolean => /^[a-z0-9]{6}\.[a-z0-9]{16}$/.test(credentials);
  if (!text.startsWith("K10")) return { origin, text, password: text, bearer: isBearer(text) };
  const [hash, credentials] = cut(text.slice(3), "::") ?? ["", text.slice(3)];
  if (!/^([\da-f]{64})?$/i.test(hash)) throw bad("has a CA hash that is not 64 hex digits");
  const caHash = hash.toLowerCase() || undefined;
  if (isBearer(credentials)) return { origin, text, caHash, password: credentials, bearer: true };
  const [user, password] = cut(credentials, ":") ?? [];
  if (!password) throw bad("does not end in user:password");
  return { origin, text, caHash, user: user || undefined, password, bearer: false };
}

function cut(text: string, separator: string): [string, string] | undefined {
  const at = text.indexOf(separator);
  return at < 0 ? undefined : [text.slice(0, at), text.slice(at + separator.length)];
}

/** `serverDir` is a `server` folder that the command was given. Its token outranks a detected preset's only. */
export async function findToken(
  settings: Pick<AccessSettings, "tokenFile">,
  env: Environment,
  presets: Preset[],
  serverDir?: string,
): Promise<Token> {
  const read = async (path: string): Promise<Token> => {
    // The error for a missing file would show its name.
    if (/^K10[\da-f]*::/i.test(path)) {
      throw new QuorateError("usage", "a token was given in place of its file; put it in a file, or in K3S_TOKEN");
    }
    return parseToken(await readSecret(path, "the token file"), quote(path));
  };
  const readIn = async (folder: string | undefined): Promise<Token | undefined> =>
    folder !== undefined && await isPresent(join(folder, "token")) ? read(join(folder, "token")) : undefined;
  const inherited = async (): Promise<Token | undefined> => {
    const given = foreign(env, "K3S_TOKEN", "K3S_TOKEN_FILE", "RKE2_TOKEN", "RKE2_TOKEN_FILE");
    return given && (given.origin.endsWith("_FILE") ? await read(given.value) : parseToken(given.value, given.origin));
  };
  if (settings.tokenFile !== undefined) return await read(settings.tokenFile);
  const preset = presets.length === 1 && presets[0].name !== "kubeadm" ? presets[0] : undefined;
  const presetDir = preset && (preset.name === "node" ? preset.dir : join(preset.dir, "server"));
  const token = (preset?.named ? await readIn(presetDir) : undefined) ?? await inherited() ??
    await readIn(serverDir) ?? await readIn(presetDir);
  if (token) return token;
  throw new QuorateError("usage", "the cluster's server token is needed; give --token-file, or set K3S_TOKEN");
}
