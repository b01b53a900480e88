// Which backups give way on a disk that is short. Nothing goes unless that brings the room back.

export interface RoomNeed {
  /** Beyond etcd's reserve. It is negative once etcd is short. */
  spareBytes: number;
  wantedBytes: number;
  snapshotBytes: number;
}

/** `old` is oldest first. `newest` is the journal's last changes, which go only for etcd, or for a snapshot in their place. */
export function chooseWhatGivesWay<T extends { bytes: number }>(old: T[], newest: T | undefined, need: RoomNeed): T[] {
  const { spareBytes, wantedBytes, snapshotBytes } = need;
  const all = newest ? [...old, newest] : old;
  const forWanted = fewest(old, wantedBytes - spareBytes);
  if (forWanted) return forWanted;
  if (spareBytes < 0) return fewest(all, -spareBytes) ?? [];
  return fewest(all, wantedBytes + snapshotBytes - spareBytes) ?? [];
}

function fewest<T extends { bytes: number }>(backups: T[], bytes: number): T[] | undefined {
  for (let count = 0, freed = 0; count <= backups.length; freed += backups[count++]?.bytes) {
    if (freed >= bytes) return backups.slice(0, count);
  }
}
