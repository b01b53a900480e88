import { Buffer } from "node:buffer";
import { createCipheriv, createDecipheriv } from "node:crypto";
import { xsalsa20poly1305 } from "@noble/ciphers/salsa.js";

export interface Cipher {
  keyBytes: number[];
  nonceBytes: number;
  seal(secret: Buffer, nonce: Buffer, plain: Buffer, etcdKey: Buffer): Uint8Array;
  /** Throws on a wrong key or damaged bytes, as far as the cipher can tell. */
  open(secret: Buffer, nonce: Buffer, sealed: Buffer, etcdKey: Buffer): Buffer;
}

const TAG_BYTES = 16;

function gcm(secret: Buffer): "aes-256-gcm" {
  return `aes-${8 * secret.length}-gcm` as "aes-256-gcm";
}

/** kube-apiserver's providers with local keys. A stored value is a prefix, the nonce, and what `seal` gives. */
export const CIPHERS = {
  aescbc: {
    keyBytes: [16, 24, 32],
    nonceBytes: 16,
    seal(secret, nonce, plain) {
      const cipher = createCipheriv(`aes-${8 * secret.length}-cbc`, secret, nonce);
      return Buffer.concat([cipher.update(plain), cipher.final()]);
    },
    open(secret, nonce, sealed) {
      const cipher = createDecipheriv(`aes-${8 * secret.length}-cbc`, secret, nonce);
      return Buffer.concat([cipher.update(sealed), cipher.final()]);
    },
  },
  aesgcm: {
    keyBytes: [16, 24, 32],
    nonceBytes: 12,
    seal(secret, nonce, plain, etcdKey) {
      const cipher = createCipheriv(gcm(secret), secret, nonce).setAAD(etcdKey);
      return Buffer.concat([cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
    },
    open(secret, nonce, sealed, etcdKey) {
      const cipher = createDecipheriv(gcm(secret), secret, nonce, { authTagLength: TAG_BYTES });
      cipher.setAAD(etcdKey).setAuthTag(sealed.subarray(-TAG_BYTES));
      return Buffer.concat([cipher.update(sealed.subarray(0, -TAG_BYTES)), cipher.final()]);
    },
  },
  secretbox: {
    keyBytes: [32],
    nonceBytes: 24,
    // The library reads words, so it needs copies that start on a word's boundary.
    seal: (secret, nonce, plain) => xsalsa20poly1305(Uint8Array.from(secret), Uint8Array.from(nonce)).encrypt(plain),
    open: (secret, nonce, sealed) =>
      Buffer.from(xsalsa20poly1305(Uint8Array.from(secret), Uint8Array.from(nonce)).decrypt(sealed)),
  },
} satisfies Record<string, Cipher>;

export type CipherName = keyof typeof CIPHERS;
