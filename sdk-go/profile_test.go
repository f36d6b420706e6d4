package hookwire

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

func welcomeOf(configs map[string]string) *pb.Welcome {
	welcome := &pb.Welcome{Profiles: map[string]*pb.ProfileSettings{}}
	for name, config := range configs {
		welcome.Profiles[name] = &pb.ProfileSettings{Config: []byte(config)}
	}
	return welcome
}

func TestAnUnknownProfileGetsNoOtherProfilesSettings(t *testing.T) {
	_, peer, _ := attached(t, guard(func(_ context.Context, event *Event) (Answer, error) {
		var config map[string]string
		_, err := event.Settings().DataDir()
		failsWith(t, err, "no data folder")
		err = event.Settings().Config(&config)
		return Block(config["key"]), err
	}))
	peer.welcomeWith(welcomeOf(map[string]string{"home": `{"key": "secret"}`}))
	peer.call(1, "of work")
	equal(t, peer.expect(1, block).Message, "")
	peer.deliver(&pb.Delivery{Id: 2, Event: &pb.Event{Profile: "home"}, Call: &pb.Call{}})
	equal(t, peer.expect(2, block).Message, "secret")
}

func TestTheHandlersOfProfilesSeeEachChangeAndNoRemovalByAnOutage(t *testing.T) {
	changes := make(chan string, 16)
	plugin := New()
	plugin.OnProfile(func(profile *Profile) { changes <- "+" + profile.Name() })
	plugin.OnProfileRemoved(func(profile *Profile) { changes <- "-" + profile.Name() })
	broker, peer, _ := attached(t, plugin)
	peer.welcomeWith(welcomeOf(map[string]string{"a": "{}"}))
	peer.welcomeWith(welcomeOf(map[string]string{"a": "{}", "b": "{}"}))
	peer.welcomeWith(welcomeOf(map[string]string{"b": `{"new": 1}`}))
	equal(t, len(changes), 4)
	equal(t, <-changes+<-changes+<-changes+<-changes, "+a+b-a+b")

	peer.end(nil)
	(<-broker.peers).welcomeWith(welcomeOf(map[string]string{"c": "{}"}))
	equal(t, len(changes), 1)
	equal(t, <-changes, "+c")
}

func TestReportsFollowEachWelcomeAndEachChange(t *testing.T) {
	profiles := make(chan *Profile, 1)
	plugin := New()
	plugin.OnProfile(func(profile *Profile) {
		profiles <- profile
		panic("as intended")
	})
	broker, peer, _ := attached(t, plugin)
	folder := t.TempDir()
	welcome := &pb.Welcome{Profiles: map[string]*pb.ProfileSettings{"work": {DataDir: folder}}}
	equal(t, peer.welcomeWith(welcome)[0].Problem, "its handler for profiles panicked; see its log")

	profile := <-profiles
	equal(t, must(profile.DataDir()), folder)
	changed := func() *pb.Health {
		reports, _ := peer.health()
		return reports[0]
	}
	profile.ReportProblem("")
	equal(t, changed().Problem, "")
	profile.ReportWarning("slow; wait")
	equal(t, changed().Warning, "slow; wait")
	profile.ReportBusy(true)
	equal(t, changed().Busy, true)
	equal(t, must(os.Stat(filepath.Join(folder, "busy"))).Size(), 0)

	profile.ReportBusy(false)
	equal(t, len(must(os.ReadDir(folder))), 0)
	peer.end(nil)
	equal(t, (<-broker.peers).welcomeWith(welcome)[0].Warning, "slow; wait")
}
