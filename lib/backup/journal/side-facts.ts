// What a chain tells beside the changes of keys.
import type { Buffer } from "node:buffer";
import type { AuthVersion } from "../../etcd/auth.ts";
import { MEMBERS_FORMAT, type RecordedMember } from "../format/record.ts";
import { decodeUsers, type Users, versionOfUsers } from "../format/users.ts";
import { authLookIn, contentOf, FRAME_KIND, leaseIn } from "./segment.ts";
import type { AuthLook } from "./users-rule.ts";

export class SideFacts {
  /** By the leases' decimal IDs: the last TTL that was learned, and the revision at which it was. */
  readonly leases = new Map<string, { seconds: number; revision: number }>();
  readonly looks: AuthLook[] = [];
  readonly users = new Map<AuthVersion, Users>();
  members?: RecordedMember[];

  add(frame: Buffer, revision: number): void {
    if (frame[0] === FRAME_KIND.lease) {
      const [id, seconds] = leaseIn(frame);
      this.leases.set(id, { seconds, revision });
    } else if (frame[0] === FRAME_KIND.authLook) this.looks.push(authLookIn(frame));
    else if (frame[0] === FRAME_KIND.users) {
      const users = decodeUsers(contentOf(frame));
      this.users.set(versionOfUsers(users), users);
    } else if (frame[0] === FRAME_KIND.members) {
      this.members = MEMBERS_FORMAT.tryDecode(contentOf(frame))?.members ?? this.members;
    }
  }
}
