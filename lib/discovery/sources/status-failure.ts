import { QuorateError } from "../../core/errors.ts";
import { textAt, tryParseJson } from "../../core/json.ts";
import { quote } from "../../core/text.ts";
import type { HttpReply } from "../../net/http-get.ts";

/** The error for an HTTP status from an API server or a supervisor. `remedy` is for those that will not pass. */
export function statusFailure(who: string, subject: string, { status, body }: HttpReply, remedy: string): QuorateError {
  const said = textAt(tryParseJson(body.toString()), "message");
  const text = `${who} answered HTTP ${status} for ${subject}${said ? ` (${quote(said)})` : ""}`;
  if (status >= 500 || status === 429) return new QuorateError("unavailable", text);
  return new QuorateError(status === 401 || status === 403 ? "denied" : "failed", `${text}; ${remedy}`);
}
