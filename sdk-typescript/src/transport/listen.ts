// A plugin as a gRPC server, which brokers dial.
//
// Off loopback, the plugin refuses to start unless it uses TLS and can tell who its brokers are.

import { createHash, timingSafeEqual } from "node:crypto";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { BlockList } from "node:net";
import { promisify } from "node:util";

import { Server, ServerCredentials, type ServerDuplexStream, status } from "@grpc/grpc-js";

import { log, messageOf, ServeError } from "../errors.js";
import { Lane } from "../generated/hookwire/v1/plugin_pb.js";
import { asBuffer, GRPC_OPTIONS, KEEPALIVE } from "./connection.js";
import type { Environment, Tls } from "./environment.js";
import { type Replica, STOPPING } from "./replica.js";

type Frames = ServerDuplexStream<Uint8Array, Uint8Array>;

const LANES = new Map<unknown, Lane>([
  ["decisions", Lane.DECISIONS],
  ["observer", Lane.OBSERVER],
  ["invocations", Lane.INVOCATIONS],
]);

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8, "ipv4");
LOOPBACK.addAddress("::1", "ipv6");

/** Serves each broker that dials in, until the replica has left or is stopped. */
export async function listen(replica: Replica, environment: Environment): Promise<void> {
  const server = new Server({ ...GRPC_OPTIONS, ...KEEPALIVE });
  const serve = (frames: Frames) => accept(replica, frames, environment.token);
  server.register("/hookwire.v1.SidecarService/Serve", serve, asBuffer, asBuffer, "bidi");
  try {
    log(`listening on ${await bind(server, environment)}`);
    await aborted(replica.leaving);
    // This closes the port at once, and each connection when its last replies have been sent.
    const closed = new Promise((resolve) => server.tryShutdown(resolve));
    await Promise.race([closed, aborted(replica.stopped)]);
  } finally {
    server.forceShutdown();
  }
}

async function aborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, "abort");
}

/** Returns the address that was bound. */
async function bind(server: Server, { address, token, tls }: Environment): Promise<string> {
  const [, name, port] = /^\[?(.+?)\]?:(\d+)$/.exec(address) ?? [];
  try {
    if (!name) throw new Error("the address must be HOST:PORT");
    // The name is resolved only here, so that the address that is checked is the one that is bound.
    const { address: ip, family } = await lookup(name);
    const knowsBrokers = tls.identity !== undefined && (token !== "" || tls.ca !== undefined);
    if (!knowsBrokers && !LOOPBACK.check(ip, family === 6 ? "ipv6" : "ipv4")) {
      throw new Error(
        "off loopback a plugin must know its brokers; set HOOKWIRE_TLS_CERT and " +
          "HOOKWIRE_TLS_KEY, and HOOKWIRE_TOKEN or HOOKWIRE_TLS_CA",
      );
    }
    const host = family === 6 ? `[${ip}]` : ip;
    const bindAsync = promisify(server.bindAsync.bind(server));
    return `${host}:${await bindAsync(`${host}:${port}`, credentialsOf(tls))}`;
  } catch (error) {
    throw new ServeError(`HOOKWIRE_LISTEN=${address}: ${messageOf(error)}`);
  }
}

function credentialsOf({ ca, identity }: Tls): ServerCredentials {
  if (!identity) return ServerCredentials.createInsecure();
  const pair = { cert_chain: Buffer.from(identity.cert), private_key: Buffer.from(identity.key) };
  const requiresCertificate = ca !== undefined;
  return ServerCredentials.createSsl(ca ? Buffer.from(ca) : null, [pair], requiresCertificate);
}

function accept(replica: Replica, frames: Frames, token: string): void {
  // An error event is how grpc-js lets a server end a stream with a status.
  const end = (code: status, details: string) => void frames.emit("error", { code, details });

  const [authorization = ""] = frames.metadata.get("authorization");
  if (token && !isSameSecret(authorization, `Bearer ${token}`)) {
    return end(
      status.UNAUTHENTICATED,
      "the plugin's token is missing or wrong; correct its `token`",
    );
  }
  if (replica.leaving.aborted) return end(status.UNAVAILABLE, STOPPING);

  const lane = LANES.get(frames.metadata.get("hookwire-lane")[0]) ?? Lane.UNSPECIFIED;
  const stream = replica.add(lane, { frames, abort: (cause) => end(status.UNAVAILABLE, cause) });
  frames.on("end", async () => {
    await stream.finishDrain();
    if (!stream.isDrained) stream.abort("the broker ended the stream");
  });
  frames.on("close", () => replica.remove(stream));
}

/** Digests are of one length, so the time that this takes reveals nothing about the token. */
function isSameSecret(given: string | Buffer, expected: string): boolean {
  const digest = (secret: string | Buffer) => createHash("sha256").update(secret).digest();
  return timingSafeEqual(digest(given), digest(expected));
}
