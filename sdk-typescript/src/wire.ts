// Sizes and names on which both ends of a connection agree.

/** The largest frame that the broker and the SDKs accept. */
export const MAX_FRAME_BYTES = 32 << 20;
/** The longest message that a block, an ask or an error carries. */
export const MAX_MESSAGE_BYTES = 16 << 10;
/** The largest number in a 32-bit field. */
export const MAX_UINT32 = 2 ** 32 - 1;

/** Room kept in a frame for what surrounds a reply. */
const FRAME_HEADROOM = 32 << 10;
/** The frame limit of a gRPC receiver that states none. */
const GRPC_DEFAULT_FRAME_BYTES = 4 << 20;

/** The features that a `Hello` or a `Welcome` may name. */
export const Feature = {
  batches: "batches",
  gapReplies: "gap-replies",
  health: "health",
  holding: "holding",
  invocations: "invocations",
  leaving: "leaving",
  retry: "retry",
} as const;

/** The largest reply for a broker that stated this frame limit, where 0 stands for none. */
export function replyLimit(statedFrameBytes: number): number {
  const frameBytes = statedFrameBytes || GRPC_DEFAULT_FRAME_BYTES;
  return Math.min(Math.max(frameBytes, 2 * FRAME_HEADROOM), MAX_FRAME_BYTES) - FRAME_HEADROOM;
}

/** Cuts `text` to at most `bytes` of UTF-8, between characters. */
export function cut(text: string, bytes = MAX_MESSAGE_BYTES): string {
  if (Buffer.byteLength(text) <= bytes) return text;
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(bytes));
  return text.slice(0, read);
}
