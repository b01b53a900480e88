import type { Route } from "../../net/route.ts";
import type { TlsMaterial } from "../../net/tls-files.ts";
import type { GrpcCode } from "../errors.ts";
import type { MethodCodec } from "./codec.ts";

export interface Credentials {
  user: string;
  password: string;
}

export interface CallObserver {
  started(method: MethodCodec): void;
  sent(method: MethodCodec): void;
  received(method: MethodCodec): void;
  handled(method: MethodCodec, code: GrpcCode): void;
}

/** What the connections to all members share. */
export interface Transport {
  tls: { readonly current: TlsMaterial };
  route: Route;
  /** Covers the connect and the TLS handshake. */
  dialTimeoutMs: number;
  /** A token is valid on every member, so one login can serve all. Learners cannot log in by themselves. */
  login?: Credentials & { token?: string; refusal?: { error: unknown; until: number } };
  observer?: CallObserver;
}

/** With a token of its own. A cluster that has our ID but other data leaves a call with our token hanging. */
export function withOwnLogin(transport: Transport): Transport {
  const { login } = transport;
  return { ...transport, login: login && { user: login.user, password: login.password } };
}
