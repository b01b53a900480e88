import { blaming, hidingPassword, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { parseCount, parseDurationMs, parseSizeBytes } from "../core/units.ts";

/** One declaration gives a flag its parsing, type, variable, help and completion. */
export interface Flag<T> {
  help: string;
  /** How help shows the value: `DIR`. A switch has none. */
  placeholder?: string;
  /** `texts` has each use of the flag, in order; a switch's are "true" or "false". */
  read(texts: string[]): T;
  /** The default as an operator would write it. */
  fallback?: string;
  choices?: readonly string[];
  required?: boolean;
  repeatable?: boolean;
  /** Its value is a flag of another program, and so starts with dashes. */
  takesFlag?: boolean;
  /** It can also be set as `QUORATE_<FLAG>`. */
  fromEnv?: boolean;
}

/** Keyed in camel case: `stateDir` is `--state-dir`. */
export type Flags = Record<string, Flag<unknown>>;
export type Values<F extends Flags> = { [Name in keyof F]: ReturnType<F[Name]["read"]> };

export function flagName(key: string): string {
  return `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

export function variableName(key: string): string {
  return `QUORATE_${key.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
}

export function toggle(help: string): Flag<boolean> {
  const read = ([text = "false"]: string[]): boolean => {
    if (/^(1|true|yes|on)$/i.test(text.trim())) return true;
    if (/^(0|false|no|off)$/i.test(text.trim())) return false;
    throw new QuorateError("usage", `${quote(text)} is neither true nor false`);
  };
  return { help, read };
}

export function parsed<T>(placeholder: string, help: string, parse: (text: string) => T): Flag<T | undefined> {
  return { help, placeholder, read: (texts) => texts.length === 0 ? undefined : parse(texts.at(-1)!) };
}

/** An empty value is refused: it is usually a shell variable that was never set. */
export function text(placeholder: string, help: string): Flag<string | undefined> {
  return parsed(placeholder, help, (value) => {
    if (value.trim() === "") throw new QuorateError("usage", "the value is empty");
    return value;
  });
}

/** In milliseconds. */
export function duration(help: string, minMs: number = 0): Flag<number | undefined> {
  return parsed("DURATION", help, (value) => {
    const ms = parseDurationMs(value);
    if (ms < minMs) throw new QuorateError("usage", `${quote(value)} is under the minimum of ${minMs}ms`);
    return ms;
  });
}

/** In bytes. */
export function size(help: string): Flag<number | undefined> {
  return parsed("SIZE", help, parseSizeBytes);
}

export function count(help: string, min: number = 0, max?: number): Flag<number | undefined> {
  return parsed("N", help, (value) => parseCount(value, min, max));
}

export function choice<const C extends readonly string[]>(choices: C, help: string): Flag<C[number] | undefined> {
  const parse = (value: string): C[number] => {
    if (choices.includes(value.trim())) return value.trim();
    throw new QuorateError("usage", `${quote(value)} is not one of ${choices.join(", ")}`);
  };
  return { ...parsed(choices.join("|"), help, parse), choices };
}

export function withDefault<T>(flag: Flag<T | undefined>, fallback: string): Flag<T> {
  return { ...flag, fallback, read: (texts) => flag.read(texts.length === 0 ? [fallback] : texts)! };
}

export function required<T>(flag: Flag<T | undefined>): Flag<T> {
  return { ...flag, required: true, read: (texts) => flag.read(texts)! };
}

/** May be given several times, or once with commas. */
export function repeated<T>(flag: Flag<T | undefined>): Flag<T[]> {
  const read = (texts: string[]): T[] =>
    (texts.length === 0 && flag.fallback ? [flag.fallback] : texts)
      .flatMap((value) => value.split(",")).map((value) => flag.read([value.trim()])!);
  return { ...flag, repeatable: true, read };
}

/** Every use counts, as with etcdctl's --endpoints. */
export function joined(flag: Flag<string | undefined>): Flag<string | undefined> {
  return { ...flag, read: (texts) => texts.map((value) => flag.read([value])).join(",") || undefined };
}

/** Lets each of these flags be set as a variable too. */
export function alsoFromEnv<F extends Flags>(flags: F): F {
  return Object.fromEntries(Object.entries(flags).map(([key, flag]) => [key, { ...flag, fromEnv: true }])) as F;
}

/** `given` has the command line's texts for a key. A flag wins over its variable, and an empty variable is unset. */
export function readFlags<F extends Flags>(
  flags: F,
  given: (key: string) => string[],
  env: Record<string, string>,
): Values<F> {
  const entries = Object.entries(flags).map(([key, flag]) => {
    const written = given(key);
    const variable = written.length === 0 && flag.fromEnv ? env[variableName(key)]?.trim() : undefined;
    const texts = variable ? [variable] : written;
    if (flag.required && texts.length === 0) {
      throw new QuorateError("usage", `${flagName(key)} ${flag.placeholder} is required`);
    }
    return [
      key,
      blaming(variable ? variableName(key) : flagName(key), () => hidingPassword(texts.join(), () => flag.read(texts))),
    ];
  });
  return Object.fromEntries(entries);
}

export const dryRunFlag = toggle("say what would be done, and change nothing");

export const allowFailingClientsFlag = toggle(
  "go on although a proxy's clients fail their TLS handshakes with another member",
);
