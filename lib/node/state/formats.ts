// The records in a node's folder. Its status is in lib/discovery/presets/node.ts, where every command can read it.
import { createHash } from "node:crypto";
import type { ErrorKind } from "../../core/errors.ts";
import { textAt, valueAt } from "../../core/json.ts";
import type { Member } from "../../core/member.ts";
import { type Field, field, RecordFormat } from "../../core/record.ts";
import type { ActivePhase, ChangeRequest, Configuration, Phase, SavedState, Secrets, Trial } from "../rules/state.ts";

const { text, count, flag, id, optional, listOf, object, textThat } = field;
const texts = listOf(text);
/** Three times what a command line can bring: the saved flags, and those of a request and of a trial. */
const MAX_STATE_BYTES = 1_000_000;

export const membersField = listOf(
  object<Member>({ id, name: text, peerUrls: texts, clientUrls: texts, learner: flag, started: flag }),
);

const activePhase =
  ((value) =>
    textAt(value, "name") === "founding"
      ? object({ name: text, token: text })(value)
      : object({ name: textThat((name) => ["empty", "joining", "member"].includes(name)) })(value)) as Field<
      ActivePhase
    >;

const phase =
  ((value) =>
    valueAt(value, "name") === "left"
      ? object({ name: text, before: activePhase })(value)
      : activePhase(value)) as Field<Phase>;

const secrets = object<Secrets>({
  token: optional(text),
  datastore: optional(text),
  s3Credentials: optional(text),
  password: optional(text),
});

export const changeField = object<ChangeRequest>({
  id: text,
  basis: text,
  settings: optional(object<Configuration>({ flags: texts, secrets })),
  program: optional(text),
  newProcess: flag,
  allowOutage: flag,
  force: flag,
  patienceMs: count,
});

export const errorKindField = optional(text) as Field<ErrorKind | undefined>;

export const SAVED_STATE_FORMAT = new RecordFormat<SavedState>({
  subject: "the node's settings.json",
  version: 2,
  maxBytes: MAX_STATE_BYTES,
  fields: {
    flags: texts,
    phase,
    mayFound: flag,
    mayRejoin: flag,
    etcdVersion: optional(text),
    dataMount: optional(text),
    walMount: optional(text),
    unfit: optional(object({ kind: text, why: text })) as Field<SavedState["unfit"]>,
    repairs: optional(listOf(object({ kind: text, atMs: count, what: text }))) as Field<SavedState["repairs"]>,
    publishedName: optional(text),
    reset: optional(object({ request: text, peers: texts, etcdVersion: optional(text) })),
    request: optional(changeField),
    trial: optional(
      object<Trial>({
        change: changeField,
        restartsChild: flag,
        failure: optional(object({ message: text, kind: errorKindField })),
      }),
    ),
    answer: optional(object({ id: text, message: text, kind: errorKindField })),
  },
});

/** The last list that came through a quorum. The peers can tell it again. */
export const MEMORY_FORMAT = new RecordFormat<{ members: Member[] }>({
  subject: "the node's memory.json",
  version: 2,
  fields: { members: membersField },
});

/** The token that has opened the CA. Its digest shows that this copy is the sound one. */
export const TOKEN_COPY_FORMAT = new RecordFormat<{ token: string; sha256: string }>({
  subject: "the node's second copy of its token",
  version: 1,
  fields: { token: text, sha256: text },
});

export const MAX_SEALED_BYTES = 1_000_000;

/** The authority, encrypted. The IDs of its token, and of those that this has replaced, are in the clear. */
export const SEALED_FORMAT = new RecordFormat<{ sealed: string; token?: string; replaces?: string[] }>({
  subject: "the cluster's CA",
  version: 1,
  maxBytes: MAX_SEALED_BYTES,
  fields: { sealed: text, token: optional(textThat((each) => /^[\da-f]{12}$/.test(each))), replaces: optional(texts) },
});

export function tokenCopyOf(token: string): { token: string; sha256: string } {
  return { token, sha256: createHash("sha256").update(token).digest("hex") };
}
