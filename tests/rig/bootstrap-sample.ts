/** Computed from k3s's rules with another crypto library. k3s itself did not produce it. */
export const BOOTSTRAP_SAMPLE = {
  passphrase: "test-passphrase",
  key: "/bootstrap/7574f01b9ebd",
  saltAndNonce: "0123456789abcdef000102030405060708090a0b",
  plaintext: '{"ETCDServerCA":{"Timestamp":"2024-01-02T03:04:05Z","Content":"aGVsbG8K"}}\n',
  value:
    "0123456789abcdef:AAECAwQFBgcICQoL+Eb3+gUK+r92wegWOBTXpsGQUG12chAJ7/JnYdQ32Vb6pg77X4JYtYoNXfSLee29/uKFLoLg27NlXOTMnlaeV9lXQeSLnK703eTfcLoVBB+SW4FQ9h3uRaqFiA==",
};
