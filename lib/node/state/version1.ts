// Reads version 1 of the node's folder, which spread the state over two records and three marker files.
import type { Member } from "../../core/member.ts";
import { field, RecordFormat } from "../../core/record.ts";
import type { ActivePhase, SavedState } from "../rules/state.ts";
import type { NodeFolder } from "./folder.ts";
import { membersField } from "./formats.ts";

const { text, count, flag, optional, listOf, object } = field;

/** A request that was left there is dropped, since it does not say against which settings it was made. */
export const VERSION_1_FILES = ["found.json", "rejoin.json", "left.json", "request.json", "answer.json", "pause.lock"];

export const VERSION_1_SETTINGS = new RecordFormat<{ flags: string[] }>({
  subject: "the node's settings.json",
  version: 1,
  fields: { flags: listOf(text) },
});

interface Version1Memory extends Pick<SavedState, "etcdVersion" | "reset"> {
  been: boolean;
  founding?: string;
  joining?: boolean;
  members: Member[];
  trial?: { program: string; requestId: string; patienceMs: number; failure?: string };
}

export const VERSION_1_MEMORY = new RecordFormat<Version1Memory>({
  subject: "the node's memory.json",
  version: 1,
  fields: {
    been: flag,
    founding: optional(text),
    joining: optional(flag),
    members: membersField,
    etcdVersion: optional(text),
    trial: optional(object({ program: text, requestId: text, patienceMs: count, failure: optional(text) })),
    reset: optional(object({ request: text, peers: listOf(text) })),
  },
});

export async function readVersion1(folder: NodeFolder, flags: string[], hasCa: boolean): Promise<SavedState> {
  const memory = VERSION_1_MEMORY.tryDecode(await folder.readText("memory.json") ?? "") ?? { been: hasCa, members: [] };
  const { founding, joining, etcdVersion, reset, trial } = memory;
  // A founder that died after its first write says that it has been in a cluster, and has no trace of one.
  const wasMember = memory.been && (hasCa || memory.members.length > 0);
  const phase: ActivePhase = founding !== undefined
    ? { name: "founding", token: founding }
    : { name: joining ? "joining" : wasMember ? "member" : "empty" };
  const plain = { basis: "", newProcess: false, allowOutage: false, force: false };
  return {
    flags,
    phase: await folder.has("left.json") ? { name: "left", before: phase } : phase,
    mayFound: await folder.has("found.json"),
    mayRejoin: await folder.has("rejoin.json"),
    etcdVersion,
    reset,
    trial: trial && {
      change: { ...plain, id: trial.requestId, program: trial.program, patienceMs: trial.patienceMs },
      restartsChild: true,
      failure: trial.failure === undefined ? undefined : { message: trial.failure },
    },
  };
}
