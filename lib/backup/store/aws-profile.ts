// AWS's config and credentials files.
import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { readInputText, statIfExists } from "../../sys/files.ts";

/** A setting that is nested under another is named by both: `s3.addressing_style`. */
export type AwsSettings = Map<string, string>;

/** By the heading of each section, with single spaces in it. */
export function parseSections(text: string): Map<string, AwsSettings> {
  const sections = new Map<string, AwsSettings>();
  let section: AwsSettings | undefined;
  let parent: { name: string; indent: number } | undefined;
  for (const written of text.split("\n")) {
    const line = written.replace(/(^|\s)[#;].*/s, "").trim();
    const equals = line.indexOf("=");
    if (line.startsWith("[") && line.endsWith("]")) {
      const heading = line.slice(1, -1).replaceAll('"', "").trim().replace(/\s+/g, " ");
      sections.set(heading, section = sections.get(heading) ?? new Map());
      parent = undefined;
    } else if (equals > 0) {
      const name = line.slice(0, equals).trim().toLowerCase();
      const value = line.slice(equals + 1).trim().replace(/^(["'])(.*)\1$/, "$2");
      const indent = written.search(/\S/);
      if (parent && indent <= parent.indent) parent = undefined;
      if (value !== "") section?.set(parent ? `${parent.name}.${name}` : name, value);
      else parent ??= { name, indent };
    }
  }
  return sections;
}

/** One profile from both files, with what its `services` section says of S3. Nothing, if neither file has it. */
export async function readProfile(name: string, env: Record<string, string>): Promise<AwsSettings | undefined> {
  const home = env.HOME || "/root";
  const read = async (variable: string, usual: string): Promise<Map<string, AwsSettings>> => {
    const path = env[variable]?.trim().replace(/^~(?=\/)/, () => home) || join(home, ".aws", usual);
    if (!await statIfExists(path).catch(() => undefined)) return new Map();
    return parseSections(await readInputText(path, `AWS's ${usual} file`));
  };
  const config = await read("AWS_CONFIG_FILE", "config");
  const credentials = await read("AWS_SHARED_CREDENTIALS_FILE", "credentials");
  const [plain, prefixed] = [name, `profile ${name}`];
  const parts = [config.get(plain), config.get(prefixed), credentials.get(prefixed), credentials.get(plain)];
  if (!parts.some(Boolean)) return undefined;
  const profile: AwsSettings = new Map(parts.flatMap((part) => [...part ?? []]));
  const services = profile.get("services");
  if (services === undefined) return profile;
  const section = config.get(`services ${services}`);
  if (section) return new Map([...profile, ...[...section].filter(([setting]) => setting.startsWith("s3."))]);
  throw new QuorateError(
    "usage",
    `AWS's profile ${quote(name)} names the services ${quote(services)}, which its config file lacks`,
  );
}
