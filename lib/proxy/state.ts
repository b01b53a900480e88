import { MAX_ENDPOINTS } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, tryParseId } from "../core/member.ts";

export type KnownMember = Pick<Member, "id" | "name" | "clientUrls" | "learner">;

/** What a proxy remembers across restarts. */
export interface ProxyState {
  clusterId?: string;
  members: KnownMember[];
  /** After `adopt`, until the new cluster has listed its members: where the old ones were. */
  otherUrls: string[];
  /** A revision that the cluster has reached. */
  revision: number;
  /** A cluster with our ID, fewer members and older data was turned away. */
  doubted: boolean;
}

/** The old members' addresses stay as places to look: a restored cluster is usually where the old one was. */
export function freshState(clusterId: string | undefined, old?: ProxyState): ProxyState {
  const urls = old ? [...old.members.flatMap((member) => member.clientUrls), ...old.otherUrls] : [];
  return { clusterId, members: [], otherUrls: [...new Set(urls)].slice(0, MAX_ENDPOINTS), revision: 0, doubted: false };
}

const VERSION = 1;

export class NewerFormat extends QuorateError {
  constructor(version: number) {
    super("refused", `it has format ${version}, from a newer quorate`);
  }
}

export function encodeState(state: ProxyState): string {
  return `${JSON.stringify({ version: VERSION, ...state }, null, 2)}\n`;
}

export function encodeAdoption(clusterId: string): string {
  return `${JSON.stringify({ version: VERSION, clusterId })}\n`;
}

export function decodeAdoption(text: string): string {
  return id(document(text).clusterId);
}

export function decodeState(text: string): ProxyState {
  const { clusterId, members, otherUrls, revision, doubted } = document(text);
  if (typeof revision !== "number" || !Number.isSafeInteger(revision) || revision < 0) {
    throw damaged("it has no revision");
  }
  const decoded = list(members).map((entry): KnownMember => {
    const member = (entry ?? {}) as Record<string, unknown>;
    if (typeof member.name !== "string") throw damaged("a member has no name");
    return {
      id: id(member.id),
      name: member.name,
      clientUrls: urls(member.clientUrls),
      learner: member.learner === true,
    };
  });
  return {
    clusterId: id(clusterId),
    members: decoded,
    otherUrls: urls(otherUrls),
    revision,
    doubted: doubted === true,
  };
}

function document(text: string): Record<string, unknown> {
  let parsed: Record<string, unknown> | null;
  try {
    parsed = JSON.parse(text);
  } catch {
    throw damaged("it is not JSON");
  }
  if (typeof parsed?.version === "number" && parsed.version > VERSION) throw new NewerFormat(parsed.version);
  if (parsed?.version !== VERSION) throw damaged("it has no version");
  return parsed;
}

function id(value: unknown): string {
  const parsed = typeof value === "string" ? tryParseId(value) : undefined;
  if (parsed === undefined) throw damaged("an ID is not hex");
  return parsed;
}

function list(value: unknown): unknown[] {
  if (!Array.isArray(value) || value.length > 256) throw damaged("a list is missing or too long");
  return value;
}

function urls(value: unknown): string[] {
  if (!list(value).every((url) => typeof url === "string")) throw damaged("a URL is not text");
  return value as string[];
}

function damaged(why: string): QuorateError {
  return new QuorateError("failed", `it is damaged: ${why}`);
}
