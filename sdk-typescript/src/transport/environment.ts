// Reads the variables that say how a plugin meets its broker.

import { readFileSync } from "node:fs";
import { createSecureContext } from "node:tls";

import { messageOf, ServeError } from "../errors.js";

/** Certificates and a key, as PEM. */
export interface Tls {
  /** The authority that signs the peer's certificate. */
  readonly ca: string | undefined;
  /** The plugin's own certificate and its key. */
  readonly identity: { readonly cert: string; readonly key: string } | undefined;
  /** The name in the broker's certificate, if that is not the host in its address. */
  readonly serverName: string | undefined;
}

/** Plain values, so that a worker thread can be given them. */
export interface Environment {
  readonly mode: "dial" | "listen";
  readonly address: string;
  /** Empty if there is none. */
  readonly token: string;
  readonly tls: Tls;
  /** Whether the broker started this process. */
  readonly isLaunched: boolean;
}

export function readEnvironment(env: Readonly<Record<string, string | undefined>>): Environment {
  const variable = (name: string) => env[name] || undefined;
  const fileIn = (name: string) => {
    const path = variable(name);
    try {
      return path && readFileSync(path, "utf8");
    } catch (error) {
      throw new ServeError(`${name}: cannot read ${path}: ${messageOf(error)}`);
    }
  };

  const listenAddress = variable("HOOKWIRE_LISTEN");
  const address = listenAddress ?? variable("HOOKWIRE_ADDRESS");
  if (!address) {
    throw new ServeError(
      "HOOKWIRE_ADDRESS is not set; list the plugin in hookwire.yaml, and `hookwire serve` starts it",
    );
  }

  const tokenInFile = fileIn("HOOKWIRE_TOKEN_FILE");
  const token = (variable("HOOKWIRE_TOKEN") ?? tokenInFile ?? "").trim();
  // The library's own error for such a token would quote it.
  if (/[^ -~]/.test(token)) {
    throw new ServeError("the token has characters that HTTP forbids; use only printable ASCII");
  }

  const tls = {
    ca: fileIn("HOOKWIRE_TLS_CA"),
    identity: identityOf(fileIn("HOOKWIRE_TLS_CERT"), fileIn("HOOKWIRE_TLS_KEY")),
    serverName: variable("HOOKWIRE_TLS_SERVER_NAME"),
  };
  // Node takes an empty list of authorities for none, and would then trust its own.
  if (tls.ca !== undefined && !tls.ca.includes("CERTIFICATE-----")) {
    throw new ServeError("HOOKWIRE_TLS_CA: the file has no certificate; name a file in PEM form");
  }

  // The broker sets this variable for every plugin that it launches.
  const isLaunched = variable("HOOKWIRE_DATA_DIR") !== undefined;
  return { mode: listenAddress ? "listen" : "dial", address, token, tls, isLaunched };
}

function identityOf(cert: string | undefined, key: string | undefined): Tls["identity"] {
  if (cert === undefined && key === undefined) return undefined;
  if (cert === undefined || key === undefined) {
    throw new ServeError("set both of HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY, or neither");
  }
  try {
    // Unlike an empty string, an empty buffer is refused.
    createSecureContext({ cert: Buffer.from(cert), key: Buffer.from(key) });
  } catch (error) {
    throw new ServeError(
      "HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY must name a certificate and its key in PEM form: " +
        messageOf(error),
    );
  }
  return { cert, key };
}
