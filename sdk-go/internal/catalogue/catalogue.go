// Package catalogue says what a plugin may do on each hook.
package catalogue

import "hookwire.invalid/hookwire/internal/jsontext"

// Hook holds the powers of one hook.
type Hook struct {
	MayBlock, MayAsk, MayAddContext bool
	// Field is the payload field that is judged or transformed.
	Field string
	// Replaces is the type of Field if a transform may replace it, and is empty otherwise.
	Replaces jsontext.Kind
}
