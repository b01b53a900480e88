import { text, toggle } from "../../flags.ts";

export const signingFlags = {
  signingCert: text("FILE", "a CA of your own to sign with, followed by those above it (default: the nodes make one)"),
  signingKey: text("FILE", "its key, which is RSA or EC"),
};

export const selfSignedFlag = toggle("let a CA that the nodes make take the place of one from --signing-cert");
