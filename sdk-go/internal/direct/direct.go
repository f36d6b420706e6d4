// Package direct lets the package hookwiretest run a plugin's handlers without a stream, and
// without adding anything to the public API of the package hookwire.
package direct

import (
	"context"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
)

// Plugin runs handlers with the same code as a stream does.
type Plugin interface {
	Welcome(profiles map[string]*pb.ProfileSettings)
	// Call returns nil if ctx ends first.
	Call(ctx context.Context, event *pb.Event, call *pb.Call) *pb.Reply
	Observe(ctx context.Context, event *pb.Event) *observer.Pending
	Gap(ctx context.Context, gap *pb.Gap) observer.Settlement
	Drain(ctx context.Context) observer.Settlement
	Health(profile string) *pb.Health
}

// Open takes a *hookwire.Plugin, and the function that answers its callbacks. The package hookwire
// sets this variable when it is initialised.
var Open func(plugin any, callBack func(context.Context, *pb.Callback) (*pb.Completion, error)) Plugin
