// The observed items that wait for their handlers.

import { setImmediate } from "node:timers/promises";

/** Handlers that never wait keep the event loop from calls for no longer than this. */
const TIME_SLICE_MS = 2;

export interface Job {
  /** Never rejects. */
  run(): Promise<void>;
}

/**
 * Named queues, each of which runs one job at a time, in order. All of a thread's streams share one
 * backlog, so that a handler that outlives its stream still ends before the next one begins. Each
 * stream adds at most the `max_in_flight` of its `Hello`.
 */
export class Backlog {
  readonly #queues = new Map<string, Job[]>();

  /** Adds a job to a queue: ahead of the first waiting job that `isLater` picks, or else last. */
  add(name: string, job: Job, isLater?: (waiting: Job) => boolean): void {
    const queue = this.#queues.get(name);
    if (!queue) {
      const opened = [job];
      this.#queues.set(name, opened);
      // A handler must not begin within the caller, which may be another handler's `hold.retry()`.
      queueMicrotask(() => void this.#work(name, opened));
      return;
    }
    const place = isLater ? queue.findIndex(isLater) : -1;
    queue.splice(place < 0 ? queue.length : place, 0, job);
  }

  /** Removes a job that has not begun. */
  remove(name: string, job: Job): void {
    const queue = this.#queues.get(name) ?? [];
    const place = queue.indexOf(job);
    if (place >= 0) queue.splice(place, 1);
  }

  async #work(name: string, queue: Job[]): Promise<void> {
    let sliceEnd = performance.now() + TIME_SLICE_MS;
    for (let job = queue.shift(); job; job = queue.shift()) {
      await job.run();
      if (queue.length > 0 && performance.now() > sliceEnd) {
        await setImmediate();
        sliceEnd = performance.now() + TIME_SLICE_MS;
      }
    }
    this.#queues.delete(name);
  }
}
