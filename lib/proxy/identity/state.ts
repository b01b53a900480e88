import { MAX_ENDPOINTS } from "../../core/endpoint.ts";
import type { Member } from "../../core/member.ts";
import { field, RecordFormat } from "../../core/record.ts";

export type KnownMember = Pick<Member, "id" | "name" | "clientUrls" | "learner">;

/** What a proxy remembers across restarts. */
export interface ProxyState {
  clusterId?: string;
  members: KnownMember[];
  /** After `adopt`, until the new cluster has listed its members: where the old ones were. */
  otherUrls: string[];
  /** A revision that the cluster has reached. */
  revision: number;
  /** Another cluster with our ID was turned away. */
  doubted: boolean;
}

/** The old members' addresses stay as places to look: a restored cluster is usually where the old one was. */
export function freshState(clusterId: string | undefined, old?: ProxyState): ProxyState {
  const urls = old ? [...old.members.flatMap((member) => member.clientUrls), ...old.otherUrls] : [];
  return { clusterId, members: [], otherUrls: [...new Set(urls)].slice(0, MAX_ENDPOINTS), revision: 0, doubted: false };
}

const MAX_LISTED = 256;
const urls = field.listOf(field.text, MAX_LISTED);
const flag = field.orElse(field.flag, false);

export const STATE_FORMAT = new RecordFormat<ProxyState>({
  subject: "it",
  version: 1,
  maxBytes: Infinity,
  fields: {
    clusterId: field.id,
    members: field.listOf(
      field.object({ id: field.id, name: field.text, clientUrls: urls, learner: flag }),
      MAX_LISTED,
    ),
    otherUrls: urls,
    revision: field.count,
    doubted: flag,
  },
});

export const ADOPTION_FORMAT = new RecordFormat<{ clusterId: string }>({
  subject: "it",
  version: 1,
  fields: { clusterId: field.id },
});

export function encodeState(state: ProxyState): string {
  return `${STATE_FORMAT.encode(state, 2)}\n`;
}
