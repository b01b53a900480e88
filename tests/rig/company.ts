// A company's root CA and its intermediates, made with openssl.
import { join } from "node:path";
import { tool } from "../../scripts/tools/tool.ts";
import type { TlsFiles } from "./pki.ts";
import { mustRun } from "./process.ts";

export const KEYS = {
  rsa: ["rsa:2048"],
  weakRsa: ["rsa:1024"],
  p256: ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
  p384: ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
};
const CA = "basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,keyCertSign,cRLSign";

export interface Company {
  root: string;
  /** Its certificate file has the root behind it. `flags` give both files to quorate. */
  intermediate(
    name: string,
    options?: { key?: string[]; extensions?: string; days?: number; digest?: string },
  ): Promise<TlsFiles & { flags: string[] }>;
  /** A certificate that the root has signed for somebody else. */
  employee(name: string): Promise<TlsFiles>;
}

export async function createCompany(dir: string): Promise<Company> {
  await Deno.mkdir(dir, { recursive: true });
  const openssl = async (...args: string[]) => await mustRun(await tool("openssl"), args, { cwd: dir });
  const root = join(dir, "root.crt");
  const newKey = (name: string, key: string[]) => ["-newkey", ...key, "-nodes", "-keyout", `${name}.key`];
  const usage = ["-addext", "keyUsage=critical,keyCertSign,cRLSign"];
  await openssl(
    "req",
    "-x509",
    ...newKey("root", KEYS.p256),
    "-subj",
    "/C=DE/O=Example/CN=Root",
    "-days",
    "3650",
    ...usage,
    "-out",
    root,
  );
  const sign = async (
    name: string,
    key: string[],
    extensions: string,
    days: number,
    digest = "sha256",
  ): Promise<TlsFiles> => {
    const file = name === "root" ? "impostor" : name;
    await openssl("req", ...newKey(file, key), "-utf8", "-subj", `/C=DE/O=Exämple/CN=${name}`, "-out", `${file}.csr`);
    await Deno.writeTextFile(join(dir, `${file}.ext`), `${extensions}\n`);
    const signing = ["-CA", root, "-CAkey", "root.key", "-extfile", `${file}.ext`, "-days", `${days}`, `-${digest}`];
    await openssl("x509", "-req", "-in", `${file}.csr`, ...signing, "-out", `${file}.crt`);
    return { ca: root, cert: join(dir, `${file}.crt`), key: join(dir, `${file}.key`) };
  };
  return {
    root,
    async intermediate(name, { key = KEYS.rsa, extensions = CA, days = 1825, digest } = {}) {
      // With an identifier that is no hash of its key, as some CAs make them.
      const files = await sign(
        name,
        key,
        `${extensions}\nsubjectKeyIdentifier=${crypto.randomUUID().replaceAll("-", "")}`,
        days,
        digest,
      );
      await Deno.writeTextFile(files.cert, await Deno.readTextFile(root), { append: true });
      return { ...files, flags: ["--signing-cert", files.cert, "--signing-key", files.key] };
    },
    employee: (name) => sign(name, KEYS.p256, "extendedKeyUsage=clientAuth,serverAuth", 365),
  };
}
