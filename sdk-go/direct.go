package hookwire

import (
	"context"

	"hookwire.invalid/hookwire/internal/direct"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
	"hookwire.invalid/hookwire/internal/wire"
)

func init() {
	direct.Open = func(plugin any, callBack func(context.Context, *pb.Callback) (*pb.Completion, error)) direct.Plugin {
		process := newProcess(plugin.(*Plugin), callBack)
		return directPlugin{process: process, profiles: newProfileTable(process)}
	}
}

// directPlugin implements [direct.Plugin], for the package hookwiretest.
type directPlugin struct {
	process  *process
	profiles *profileTable
}

func (d directPlugin) Welcome(profiles map[string]*pb.ProfileSettings) {
	d.profiles.update(profiles)
}

func (d directPlugin) Call(ctx context.Context, event *pb.Event, call *pb.Call) *pb.Reply {
	return d.process.call(ctx, event, call, d.profiles.get(event.Profile), wire.ReplyLimit(wire.MaxFrameBytes))
}

func (d directPlugin) Observe(ctx context.Context, event *pb.Event) *observer.Pending {
	return d.process.eventHandler(event, d.profiles.get(event.Profile)).Run(ctx)
}

func (d directPlugin) Gap(ctx context.Context, gap *pb.Gap) observer.Settlement {
	return d.process.gapHandler(gap, d.profiles.get(gap.Profile))(ctx, nil)
}

func (d directPlugin) Drain(ctx context.Context) observer.Settlement {
	return d.process.drain(ctx)
}

func (d directPlugin) Health(profile string) *pb.Health {
	reports, _ := d.process.reports.snapshot()
	return reports[profile].health(profile)
}
