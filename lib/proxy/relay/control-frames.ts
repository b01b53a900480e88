const MAX_BYTES = 160;
const FRAME_HEADER_BYTES = 9;
// Payload sizes by HTTP/2 frame type: RST_STREAM, an empty SETTINGS, PING, WINDOW_UPDATE.
const PAYLOAD_BYTES: Record<number, number> = { 3: 4, 4: 0, 6: 8, 8: 4 };
const RECORD_HEADER_BYTES = 5;
const APPLICATION_DATA = 23;
// Those frames, alone or in their usual pairs, plus what TLS 1.3 (17 bytes) or 1.2 (24) adds to a record.
const RECORD_BYTES = new Set([9, 13, 17, 26, 30].flatMap((frames) => [frames + 17, frames + 24]));

/**
 * Whether these bytes are only HTTP/2's pings and window updates, and so neither a request nor an answer.
 * Under TLS only the records' sizes show, so this is a guess. It decides when a connection is closed, never what it carries.
 */
export function isControlFrames(bytes: Uint8Array, length: number): boolean {
  if (length > MAX_BYTES) return false;
  let at = 0;
  while (at < length) {
    if (bytes[at] === APPLICATION_DATA && at + RECORD_HEADER_BYTES <= length && bytes[at + 1] === 3) {
      const size = bytes[at + 3] << 8 | bytes[at + 4];
      if (!RECORD_BYTES.has(size)) return false;
      at += RECORD_HEADER_BYTES + size;
    } else {
      const size = bytes[at] << 16 | bytes[at + 1] << 8 | bytes[at + 2];
      if (at + FRAME_HEADER_BYTES > length || PAYLOAD_BYTES[bytes[at + 3]] !== size) return false;
      at += FRAME_HEADER_BYTES + size;
    }
  }
  return at === length;
}
