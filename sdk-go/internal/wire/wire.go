// Package wire holds the sizes and the names that both ends of a connection use.
package wire

import (
	"strings"
	"unicode/utf8"
)

const (
	// MaxFrameBytes is the largest frame that the broker and this SDK accept.
	MaxFrameBytes = 32 << 20
	// MaxMessageBytes is the longest message of a block, an ask or an error.
	MaxMessageBytes = 16 << 10
	// StreamWindow is a stream's flow-control window, for which no usual payload has to wait.
	StreamWindow = 16 << 20
	// ConnectionWindow leaves room for other streams beside one that has stalled.
	ConnectionWindow = 2 * StreamWindow

	// frameHeadroom is kept free in a frame for what surrounds a reply.
	frameHeadroom = 32 << 10
	// defaultFrameBytes is the limit of a gRPC receiver that states none.
	defaultFrameBytes = 4 << 20
)

// The features that a Hello or a Welcome may name.
const (
	Batches     = "batches"
	GapReplies  = "gap-replies"
	Health      = "health"
	Holding     = "holding"
	Invocations = "invocations"
	Leaving     = "leaving"
	Retry       = "retry"
)

// ReplyLimit returns the size of the largest reply to a broker that has stated this frame limit.
func ReplyLimit(frameBytes uint32) int {
	if frameBytes == 0 {
		frameBytes = defaultFrameBytes
	}
	return int(min(max(frameBytes, 2*frameHeadroom), MaxFrameBytes)) - frameHeadroom
}

// Text makes a handler's string fit for a frame. Protobuf refuses to encode a string that is not
// UTF-8, and gRPC would then end the whole stream.
func Text(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Message is like [Text], and also cuts the text to [MaxMessageBytes], between characters.
func Message(text string) string {
	text = Text(text)
	if len(text) <= MaxMessageBytes {
		return text
	}
	end := MaxMessageBytes
	for !utf8.RuneStart(text[end]) {
		end--
	}
	// A slice alone would keep the whole text in memory.
	return strings.Clone(text[:end])
}
