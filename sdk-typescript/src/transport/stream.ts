// The socket's side of one stream, whichever end dialled: the Hello, the reports of health, and
// the flow of frames to and from the lane.

import { create, toBinary } from "@bufbuild/protobuf";
import type { ClientDuplexStream, ServerDuplexStream } from "@grpc/grpc-js";

import { log } from "../errors.js";
import {
  HealthSchema,
  type Hello,
  type PluginFrame,
  PluginFrameSchema,
} from "../generated/hookwire/v1/plugin_pb.js";
import type { LaneHandle, LaneOutput, OpenLane } from "../lane/lane.js";
import type { Report } from "../profile.js";
import { Feature } from "../wire.js";

/** How many frames may wait for the connection before the stream stops reading. */
const MAX_QUEUED_FRAMES = 256;

/** The first byte of a `Drain`: the tag of field 5 of `BrokerFrame`. Only the lane decodes frames. */
const DRAIN_TAG = (5 << 3) | 2;

const UNREADABLE = "a frame could not be decoded; check that the peer is a hookwire broker";

/** A gRPC stream of encoded frames. */
export interface Socket {
  readonly frames:
    ClientDuplexStream<Uint8Array, Uint8Array> | ServerDuplexStream<Uint8Array, Uint8Array>;
  /** Ends the stream at once, and tells the peer or the log why. */
  abort(cause: string): void;
  /** Learns the features of each `Welcome`. */
  onWelcome?(features: readonly string[]): void;
}

export class Stream {
  /** Whether the lane has answered everything after a `Drain`. */
  isDrained = false;

  readonly #socket: Socket;
  readonly #lane: LaneHandle;
  readonly #reports: ReadonlyMap<string, Report>;
  #features: readonly string[] = [];
  /** The profiles of the last `Welcome`, each with the report that the broker has. */
  #reported = new Map<string, Report | undefined>();
  /** Whether a `Welcome` or a wish to leave still needs the report for all profiles. */
  #isSummaryDue = false;
  #isLaneBusy = false;
  #isLeaving = false;
  #isClosed = false;
  /** Resolves once a drain that has begun is over, or has been cut short. */
  #drain = Promise.resolve();
  #endDrain: (() => void) | undefined;

  constructor(socket: Socket, hello: Hello, openLane: OpenLane, reports: Map<string, Report>) {
    this.#socket = socket;
    this.#reports = reports;
    this.#lane = openLane(hello.lane, (output) => this.#handle(output));
    this.#send({ case: "hello", value: hello });
    socket.frames.on("data", (frame: Uint8Array) => this.#receive(frame));
    socket.frames.on("drain", () => {
      this.reportHealth();
      this.#regulate();
    });
  }

  /** Sends the reports that the broker lacks. On a congested stream they wait, and are joined. */
  reportHealth(): void {
    if (!this.#isWritable || this.#isCongested) return;
    // Several brokers may dial one plugin, and each hears only of its own profiles.
    for (const [profile, reported] of this.#reported) {
      const report = this.#reports.get(profile);
      if (!report || report === reported) continue;
      this.#reported.set(profile, report);
      const { problem, refusal, warning, busy } = report;
      const health = { profile, problem: problem || refusal, warning, busy };
      this.#send({ case: "health", value: create(HealthSchema, health) });
    }
    // The report for all profiles comes last, because it says that the plugin has started.
    if (!this.#isSummaryDue) return;
    this.#isSummaryDue = false;
    this.#send({ case: "health", value: create(HealthSchema, { leaving: this.#isLeaving }) });
  }

  /** Asks the broker to drain the stream. Returns false if this broker would not understand. */
  leave(): boolean {
    if (!this.#features.includes(Feature.leaving)) return false;
    this.#isLeaving = true;
    this.#isSummaryDue = true;
    this.reportHealth();
    return true;
  }

  /**
   * Waits for a drain that has begun. The broker ends a stream that has nothing left in flight, and
   * does not know of the drain handler, which may be saving the plugin's state.
   */
  finishDrain(): Promise<void> {
    return this.#drain;
  }

  abort(cause: string): void {
    if (this.#isClosed) return;
    this.close();
    this.#socket.abort(cause);
  }

  /** Stops the lane, once the socket has ended. */
  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#lane.close();
    this.#endDrain?.();
    this.#regulate();
  }

  get #isWritable(): boolean {
    return !this.#isClosed && !this.isDrained;
  }

  get #isCongested(): boolean {
    return this.#socket.frames.writableLength >= MAX_QUEUED_FRAMES;
  }

  #receive(frame: Uint8Array): void {
    if (!this.#isWritable) return;
    if (frame[0] === DRAIN_TAG && !this.#endDrain) {
      this.#drain = new Promise((resolve) => (this.#endDrain = resolve));
    }
    const taken = this.#lane.receive(frame);
    if (taken) {
      this.#isLaneBusy = true;
      void taken.then(() => {
        this.#isLaneBusy = false;
        this.#regulate();
      });
    }
    this.#regulate();
  }

  /** Reads only while frames have somewhere to go. A stream that is over is read to its end. */
  #regulate(): void {
    if (this.#isWritable && (this.#isLaneBusy || this.#isCongested)) this.#socket.frames.pause();
    else this.#socket.frames.resume();
  }

  #handle(output: LaneOutput): void {
    if (!this.#isWritable) return;
    switch (output.type) {
      case "frame":
        this.#socket.frames.write(output.frame);
        break;
      case "welcomed":
        this.#features = output.features;
        this.#reported = new Map(output.profiles.map((profile) => [profile, undefined]));
        this.#isSummaryDue = true;
        this.reportHealth();
        this.#socket.onWelcome?.(output.features);
        break;
      case "drained":
        this.isDrained = true;
        this.#endDrain?.();
        this.#socket.frames.end();
        this.#regulate();
        break;
      case "unreadable":
        log(UNREADABLE);
        this.abort(UNREADABLE);
        break;
    }
  }

  #send(frame: PluginFrame["frame"]): void {
    this.#socket.frames.write(toBinary(PluginFrameSchema, create(PluginFrameSchema, { frame })));
  }
}
