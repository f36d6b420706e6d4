// The broker's end of real gRPC streams, which a test drives frame by frame.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import type { TestContext } from "node:test";
import { promisify } from "node:util";

import { create, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import type { Plugin, ServeOptions } from "hookwire";

import type { EventSchema } from "../dist/generated/hookwire/v1/event_pb.js";
import * as wire from "../dist/generated/hookwire/v1/plugin_pb.js";

export { Lane, Outcome } from "../dist/generated/hookwire/v1/plugin_pb.js";

type BrokerFrame = MessageInitShape<typeof wire.BrokerFrameSchema>;
type EventInit = Omit<MessageInitShape<typeof EventSchema>, "$typeName">;
type Frames =
  | grpc.ServerDuplexStream<wire.PluginFrame, BrokerFrame>
  | grpc.ClientDuplexStream<BrokerFrame, wire.PluginFrame>;

export const FEATURES = ["gap-replies", "health", "retry", "holding", "invocations", "leaving"];

const encode = (frame: BrokerFrame) =>
  Buffer.from(toBinary(wire.BrokerFrameSchema, create(wire.BrokerFrameSchema, frame)));
const decode = (bytes: Buffer) => fromBinary(wire.PluginFrameSchema, bytes);

/** Values that one side of a test puts in, and for which the other waits. */
export class Inbox<Value> {
  readonly #emitter = new EventEmitter();
  readonly #values = on(this.#emitter, "value");

  readonly put = (value: Value): void => void this.#emitter.emit("value", value);

  async take(): Promise<Value> {
    return (await this.#values.next()).value[0];
  }
}

/** One stream of a plugin. */
export class Peer {
  readonly hello: Promise<wire.Hello>;
  /** Resolves when the plugin has closed or cancelled the stream. */
  readonly ended: Promise<void>;
  readonly frames: Frames;
  readonly replies = new Inbox<wire.Reply>();
  readonly healths = new Inbox<wire.Health>();

  constructor(frames: Frames) {
    this.frames = frames;
    this.ended = new Promise((resolve) => {
      for (const name of ["end", "error", "close"]) frames.on(name, () => resolve());
    });
    this.hello = new Promise((resolve) => {
      frames.on("data", ({ frame }: wire.PluginFrame) => {
        if (frame.case === "hello") resolve(frame.value);
        if (frame.case === "reply") this.replies.put(frame.value);
        if (frame.case === "health") this.healths.put(frame.value);
      });
    });
  }

  send(frame: BrokerFrame["frame"]): void {
    this.frames.write({ frame });
  }

  /** Returns the reports of single profiles that came before the one for all. */
  async welcome(welcome: MessageInitShape<typeof wire.WelcomeSchema> = {}): Promise<wire.Health[]> {
    const defaults = { features: FEATURES, profiles: { work: {} } };
    this.send({
      case: "welcome",
      value: create(wire.WelcomeSchema, Object.assign(defaults, welcome)),
    });
    const reports = [];
    for (let next = await this.healths.take(); next.profile; next = await this.healths.take()) {
      reports.push(next);
    }
    return reports;
  }

  call(
    id: number,
    event: EventInit = {},
    call: MessageInitShape<typeof wire.CallSchema> = {},
  ): void {
    const value = { id: BigInt(id), event: eventOf({ hook: "pre_tool_call", ...event }), call };
    this.send({ case: "delivery", value });
  }

  observe(id: number, eventId: string, event: EventInit = {}, resumes = false): void {
    const value = { id: BigInt(id), event: eventOf({ id: eventId, ...event }), resumes };
    this.send({ case: "delivery", value });
  }

  cancel(id: number): void {
    this.send({ case: "cancel", value: { deliveryId: BigInt(id) } });
  }

  drain(): void {
    this.send({ case: "drain", value: {} });
  }

  /** Takes the next reply, which must be for this delivery and have this outcome. */
  async expect(id: number, outcome: wire.Outcome): Promise<wire.Reply> {
    const reply = await this.replies.take();
    assert.deepEqual([reply.deliveryId, reply.outcome], [BigInt(id), outcome], reply.message);
    return reply;
  }

  /** Waits until the plugin has read all that was sent. */
  async sync(): Promise<void> {
    await this.welcome();
  }

  fail(code: grpc.status, details = "as the test says"): void {
    this.frames.emit("error", { code, details });
  }
}

export function eventOf(event: EventInit): EventInit {
  return { hook: "post_tool_call", profile: "work", sessionId: "session", ...event };
}

export interface CallbackRequest {
  readonly call: grpc.ServerUnaryCall<wire.CallBackRequest, unknown>;
  complete(completion: { value?: Uint8Array; failure?: string; message?: string }): void;
}

/** A broker that plugins dial, on a free port of loopback. */
export class FakeBroker {
  readonly peers = new Inbox<Peer>();
  readonly callbacks = new Inbox<CallbackRequest>();
  readonly server = new grpc.Server({ "grpc.max_receive_message_length": -1 });
  address = "";

  static async start(t: TestContext, credentials = grpc.ServerCredentials.createInsecure()) {
    const broker = new FakeBroker();
    const { server } = broker;
    const attach = (frames: Frames) => {
      const peer = new Peer(frames);
      // As the broker does, this ends its side once it has read the plugin's.
      frames.on("end", () => frames.end());
      broker.peers.put(peer);
    };
    server.register("/hookwire.v1.PluginService/Attach", attach, encode, decode, "bidi");
    server.register(
      "/hookwire.v1.CallbackService/CallBack",
      (call: CallbackRequest["call"], done: grpc.sendUnaryData<wire.CallBackResponse>) =>
        broker.callbacks.put({
          call,
          complete: (completion) => done(null, create(wire.CallBackResponseSchema, { completion })),
        }),
      (response: wire.CallBackResponse) =>
        Buffer.from(toBinary(wire.CallBackResponseSchema, response)),
      (bytes) => fromBinary(wire.CallBackRequestSchema, bytes),
      "unary",
    );
    const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
    broker.address = `127.0.0.1:${port}`;
    t.after(() => server.forceShutdown());
    return broker;
  }

  /** Takes the next stream, and welcomes it. */
  async accept(welcome?: MessageInitShape<typeof wire.WelcomeSchema>): Promise<Peer> {
    const peer = await this.peers.take();
    await peer.hello;
    await peer.welcome(welcome);
    return peer;
  }
}

let allStopped: Promise<unknown> = Promise.resolve();

/** Serves `plugin` until the test ends, and collects its log. */
export function serve(t: TestContext, plugin: Plugin, env: ServeOptions["env"]) {
  const log = new Inbox<string>();
  t.mock.method(console, "error", log.put);
  const stopping = new AbortController();
  const served = plugin.serve({ env, signal: stopping.signal });
  allStopped = Promise.allSettled([allStopped, served]);
  t.after(() => stopping.abort());
  return { served, log, stop: () => stopping.abort() };
}

/** Starts a broker and a plugin, and returns the plugin's first stream, welcomed. */
export async function connect(
  t: TestContext,
  plugin: Plugin,
  welcome?: MessageInitShape<typeof wire.WelcomeSchema>,
  env: Record<string, string> = {},
) {
  const broker = await FakeBroker.start(t);
  const serving = serve(t, plugin, { HOOKWIRE_ADDRESS: broker.address, ...env });
  return { broker, peer: await broker.accept(welcome), ...serving };
}

/** Dials a plugin that listens, as a broker would. */
export function dialPlugin(
  t: TestContext,
  address: string,
  headers: Record<string, string> = {},
  credentials = grpc.credentials.createInsecure(),
) {
  const client = new grpc.Client(address, credentials, {
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.ssl_target_name_override": "hookwire.test",
  });
  const metadata = grpc.Metadata.fromHttp2Headers(headers);
  const path = "/hookwire.v1.SidecarService/Serve";
  const frames = client.makeBidiStreamRequest(path, encode, decode, metadata);
  t.after(() => {
    frames.cancel();
    client.close();
  });
  const status = new Promise<grpc.status>((resolve) =>
    frames.on("status", ({ code }) => resolve(code)),
  );
  return { peer: new Peer(frames), status };
}

/** Replaces the timers and the monotonic clock. The result moves both. */
export async function fakeClock(t: TestContext): Promise<(ms: number) => void> {
  // The plugins of earlier tests could not clear their real timers afterwards.
  await allStopped;
  let now = 0;
  t.mock.timers.enable({ apis: ["setTimeout"] });
  t.mock.method(performance, "now", () => now);
  return (ms) => {
    now += ms;
    t.mock.timers.tick(ms);
  };
}
