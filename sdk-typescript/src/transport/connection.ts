// Connections to the broker, and the callbacks that travel on them.

import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import {
  type ChannelOptions,
  Client,
  connectivityState,
  credentials,
  Metadata,
  type ServiceError,
} from "@grpc/grpc-js";

import type { Caller } from "../delivered.js";
import { HostError, ServeError } from "../errors.js";
import {
  CallBackRequestSchema,
  CallBackResponseSchema,
} from "../generated/hookwire/v1/plugin_pb.js";
import { MAX_FRAME_BYTES } from "../wire.js";
import type { Environment } from "./environment.js";

const CONNECT_TIMEOUT_MS = 5000;

/** The options of both clients and servers. */
export const GRPC_OPTIONS: ChannelOptions = {
  "grpc.max_receive_message_length": MAX_FRAME_BYTES,
  // With this window, no usual payload waits for an update.
  "grpc-node.flow_control_window": 16 << 20,
  "grpc.enable_channelz": 0,
};

/** A peer whose machine has gone is noticed after 30 s. grpc-js cannot use TCP's own probes. */
export const KEEPALIVE: ChannelOptions = {
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 20_000,
};

const CLIENT_OPTIONS: ChannelOptions = {
  ...GRPC_OPTIONS,
  // By default, clients of one address share a connection, and one stalled lane would stall all.
  "grpc.use_local_subchannel_pool": 1,
  // A callback runs at most once.
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.service_config_disable_resolution": 1,
};

/** Frames pass through gRPC as bytes, and are decoded in the thread that handles them. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** One connection, for one stream or one callback. */
export class Connection {
  readonly client: Client;
  readonly metadata = new Metadata();
  #timer: NodeJS.Timeout | undefined;

  constructor(environment: Environment) {
    this.client = createClient(environment);
    if (environment.token) this.metadata.set("authorization", `Bearer ${environment.token}`);
  }

  /** Calls `giveUp` if the connection is not made in time. grpc-js would wait without end. */
  onTimeout(giveUp: (cause: string) => void): void {
    this.#timer = setTimeout(() => {
      const state = this.client.getChannel().getConnectivityState(false);
      if (state === connectivityState.CONNECTING) {
        giveUp(`no connection within ${CONNECT_TIMEOUT_MS / 1000} s`);
      }
    }, CONNECT_TIMEOUT_MS);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.client.close();
  }
}

function createClient({ address, tls, isLaunched }: Environment): Client {
  if (address.startsWith("unix:")) {
    return new Client(address, credentials.createInsecure(), CLIENT_OPTIONS);
  }

  const hasTlsSettings = Object.values(tls).some((setting) => setting !== undefined);
  const url = address.includes("://") ? address : `http${hasTlsSettings ? "s" : ""}://${address}`;
  if (!/^https?:/.test(url) || !URL.canParse(url)) {
    throw new ServeError("HOOKWIRE_ADDRESS must be unix:///PATH, HOST:PORT or https://HOST:PORT");
  }
  const { protocol, hostname, port } = new URL(url);
  const target = `dns:${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
  // A launched plugin is on its broker's machine, where the system reports a peer's end.
  const options = { ...CLIENT_OPTIONS, ...(isLaunched ? {} : KEEPALIVE) };
  if (protocol === "http:") return new Client(target, credentials.createInsecure(), options);

  const name = tls.serverName ?? hostname.replace(/^\[|\]$/g, "");
  const pem = (text: string | undefined) => (text === undefined ? null : Buffer.from(text));
  const secure = credentials.createSsl(
    pem(tls.ca),
    pem(tls.identity?.key),
    pem(tls.identity?.cert),
    {
      checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
    },
  );
  // grpc-js always sends a server name, which TLS does not allow to be an IP address. The
  // certificate is checked against the real name all the same.
  const sentName = isIP(name) ? "localhost" : name;
  return new Client(target, secure, { ...options, "grpc.ssl_target_name_override": sentName });
}

/** Each callback gets a connection of its own, so that none holds up a lane or another. */
export function createCaller(environment: Environment): Caller {
  return async ({ kind, event, json }, signal) => {
    if (environment.mode === "listen") {
      const message = "A plugin that the broker dials cannot call back. Let it dial in.";
      throw new HostError(message, "not_granted");
    }
    signal.throwIfAborted();
    const callback = { kind, event, arguments: Buffer.from(json) };
    const request = toBinary(CallBackRequestSchema, create(CallBackRequestSchema, { callback }));
    const response = await callBack(environment, request, signal);

    const { completion } = fromBinary(CallBackResponseSchema, response);
    if (completion?.failure) throw new HostError(completion.message, completion.failure);
    return Buffer.from(completion?.value ?? []).toString() || "null";
  };
}

function callBack(
  environment: Environment,
  request: Uint8Array,
  signal: AbortSignal,
): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    const fail = (cause: string, reason: string) => {
      const message = `The broker did not answer the callback (${cause}). Check \`hookwire status\`.`;
      reject(new HostError(message, reason));
    };
    const connection = new Connection(environment);
    const call = connection.client.makeUnaryRequest<Uint8Array, Uint8Array>(
      "/hookwire.v1.CallbackService/CallBack",
      asBuffer,
      asBuffer,
      request,
      connection.metadata,
      (error: ServiceError | null, response = new Uint8Array()) => {
        signal.removeEventListener("abort", cancel);
        connection.close();
        if (!error) resolve(response);
        else if (signal.aborted) reject(signal.reason);
        else fail(error.details, "disconnected");
      },
    );
    const cancel = () => call.cancel();
    signal.addEventListener("abort", cancel);
    connection.onTimeout((cause) => {
      fail(cause, "broker_unreachable");
      cancel();
    });
  });
}
