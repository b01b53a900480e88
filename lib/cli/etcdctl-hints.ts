// What to type in place of etcdctl's commands. The longest match wins.
const OURS: Record<string, string> = {
  "get": "kv get",
  "put": "kv put",
  "del": "kv delete",
  "endpoint health": "health",
  "endpoint status": "status",
  "endpoint hashkv": "doctor",
  "alarm list": "status",
  "alarm disarm": "recover nospace",
  "compaction": "compact",
  "move-leader": "leader --move-to MEMBER",
  "snapshot status": "snapshot verify",
  "version": "--version",
};
const ONLY_THEIRS = [
  "auth",
  "user",
  "role",
  "lease",
  "lock",
  "elect",
  "watch",
  "txn",
  "check",
  "make-mirror",
  "downgrade",
  "member update",
];

export function etcdctlHint(words: string[]): string | undefined {
  for (const typed of [words.join(" "), words[0]]) {
    if (Object.hasOwn(OURS, typed)) return `"${typed}" is etcdctl's command; ours is "quorate ${OURS[typed]}"`;
    if (ONLY_THEIRS.includes(typed)) {
      return `"${typed}" is etcdctl's command, and quorate has none like it; use etcdctl`;
    }
  }
}
