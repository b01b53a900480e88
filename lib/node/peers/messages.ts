// What a supervisor tells other nodes.
import { field, RecordFormat } from "../../core/record.ts";
import { MAX_SEALED_BYTES } from "../state/formats.ts";

const { text, count, flag, id, optional } = field;
const texts = field.listOf(text);

export interface Hello {
  name: string;
  peers: string[];
  /** It has founded or joined a cluster, or begun to. */
  been: boolean;
  /** "serving" is a promise: the node asks its peers again before it restarts etcd without a reservation. */
  state: string;
  timeMs: number;
  /** Sealed. Absent until the founding is finished. */
  authority?: string;
  /** Client URLs, as last known. */
  endpoints: string[];
  /** Absent unless it writes the journal. */
  journalLagMs?: number;
}

export const HELLO_FORMAT = new RecordFormat<Hello>({
  subject: "the supervisor's answer",
  version: 1,
  maxBytes: MAX_SEALED_BYTES,
  fields: {
    name: text,
    peers: texts,
    been: flag,
    state: text,
    timeMs: count,
    authority: optional(text),
    endpoints: texts,
    journalLagMs: optional(count),
  },
});

export const LOG_POSITION_FORMAT = new RecordFormat<
  { clusterId?: string; memberId?: string; term: number; index: number }
>({
  subject: "the supervisor's answer",
  version: 1,
  fields: { clusterId: optional(id), memberId: optional(id), term: count, index: count },
});
