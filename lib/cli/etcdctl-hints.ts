// For those who come with etcdctl's habits.
import type { ErrorKind } from "../core/errors.ts";
import type { Logger } from "../sys/log.ts";

/** What to type in place of its commands. The longest match wins. */
const OURS: Record<string, string> = {
  "get": "kv get",
  "put": "kv put",
  "del": "kv delete",
  "endpoint health": "health",
  "endpoint status": "status",
  "endpoint hashkv": "doctor --hash",
  "alarm list": "status",
  "alarm disarm": "recover nospace",
  "compaction": "compact",
  "move-leader": "leader --move-to MEMBER",
  "snapshot status": "snapshot verify",
  "version": "--version",
  "downgrade": "node restart --downgrade",
  "auth enable": "client enforce",
  "user add": "client add",
  "user delete": "client remove",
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
];

export function etcdctlHint(words: string[]): string | undefined {
  for (const typed of [words.join(" "), words[0]]) {
    if (Object.hasOwn(OURS, typed)) return `"${typed}" is etcdctl's command; ours is "quorate ${OURS[typed]}"`;
    if (ONLY_THEIRS.includes(typed)) {
      return `"${typed}" is etcdctl's command, and quorate has none like it; use etcdctl`;
    }
  }
}

/** Its settings that we do not follow and that could explain a refusal, with what takes their place. */
const NOT_FOLLOWED: Record<string, string> = {
  INSECURE_SKIP_TLS_VERIFY: "quorate always checks certificates, so give --cacert",
  INSECURE_TRANSPORT: "write https:// in the endpoints",
  CA_FILE: "give --cacert",
  CERT_FILE: "give --cert",
  KEY_FILE: "give --key",
  USERNAME: "give --user",
  ENDPOINT: "give --endpoints",
  PEERS: "give --endpoints",
};
/** Those that could only explain a lack of answers. */
const NOT_FOLLOWED_IN_SILENCE: Record<string, string> = {
  INSECURE_DISCOVERY: "give --endpoints",
  DIAL_TIMEOUT: "give --dial-timeout",
  COMMAND_TIMEOUT: "give --timeout",
};
const OUTRANKED = ["ENDPOINTS", "DISCOVERY_SRV", "CACERT", "CERT", "KEY"];

/** Only names are shown, since a value may hold a password. */
export function warnOfEtcdctlSettings(
  env: Record<string, string>,
  kind: ErrorKind,
  presetNamed: boolean,
  log: Logger,
): void {
  if (kind !== "denied" && kind !== "unavailable") return;
  const suspects = [
    ...Object.entries({ ...NOT_FOLLOWED, ...(kind === "unavailable" && NOT_FOLLOWED_IN_SILENCE) }),
    ...(presetNamed ? OUTRANKED : []).map((name) => [name, "a preset that is named wins over it"]),
  ];
  for (const [name, remedy] of suspects) {
    if (env[`ETCDCTL_${name}`]?.trim()) log.warn(`ETCDCTL_${name} is set, but is not followed; ${remedy}`);
  }
}
