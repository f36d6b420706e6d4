// The first frame of each stream.

import { randomUUID } from "node:crypto";

import { create } from "@bufbuild/protobuf";

import { type Hello, HelloSchema, Lane } from "../generated/hookwire/v1/plugin_pb.js";
import type { Plugin } from "../plugin.js";
import { Feature, MAX_FRAME_BYTES } from "../wire.js";

const OBSERVED_IN_FLIGHT = 1024;
const DEFAULT_CONCURRENT_CALLS = 1024;

/** Returns what makes the `Hello` of each lane of one replica. */
export function createHellos({ handlers, provisions, options }: Plugin): (lane: Lane) => Hello {
  // A process id would not tell replicas apart, since it is the same in every container.
  const instance = randomUUID();
  const provides = handlers.invokers.size > 0 || provisions.skills.length > 0;
  const features: string[] = [Feature.gapReplies, Feature.health, Feature.retry, Feature.batches];
  if (provides) features.push(Feature.invocations);

  return (lane) => {
    const carriesCalls =
      lane === Lane.INVOCATIONS || (lane !== Lane.OBSERVER && handlers.deciders.size > 0);
    const maxCalls = options.maxConcurrentCalls ?? DEFAULT_CONCURRENT_CALLS;
    return create(HelloSchema, {
      instance,
      lane,
      features,
      maxInFlight: carriesCalls ? maxCalls : OBSERVED_IN_FLIGHT,
      maxFrameBytes: MAX_FRAME_BYTES,
      registration: options.registration,
      provisions: provides ? provisions : undefined,
      handlers: {
        decides: [...handlers.deciders.keys()],
        observes: [...handlers.observers.keys()],
      },
    });
  };
}
