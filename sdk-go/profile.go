package hookwire

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

// busyFile tells a broker that starts to start the plugin too.
const busyFile = "busy"

// Profile is what the plugin knows of one profile. Its settings never change: new settings come as
// a new Profile. Its methods are safe for concurrent use.
type Profile struct {
	name    string
	config  []byte
	dataDir string
	process *process
}

// Name returns the profile's name.
func (p *Profile) Name() string {
	return p.name
}

// Config reads the plugin's `config` for this profile into target, by the rules of [Value.Decode].
// An error quotes no value, since that may be a secret.
func (p *Profile) Config(target any) error {
	return describe("its `config`", Value{p.config}.decode(target))
}

// DataDir returns a private folder for the plugin's files about this profile. Only a plugin that
// the broker has launched has one. Any other gets an error.
func (p *Profile) DataDir() (string, error) {
	if p.dataDir == "" {
		return "", errors.New("it has no data folder, as the broker did not launch it; name one in its `config`")
	}
	return p.dataDir, nil
}

// ReportProblem shows the plugin as degraded in `hookwire status`, until it reports "". Put no
// secret in the text.
func (p *Profile) ReportProblem(problem string) {
	p.process.reports.update(p.name, func(r *report) { r.problem = wire.Message(problem) })
}

// ReportWarning shows a warning in `hookwire status`, until the plugin reports "". The plugin still
// counts as ready. Write "cause; remedy", and put no secret in the text.
func (p *Profile) ReportWarning(warning string) {
	p.process.reports.update(p.name, func(r *report) { r.warning = wire.Message(warning) })
}

// ReportBusy says whether the plugin has work left for which it holds no event, such as a backlog
// on disk. The broker does not stop a busy plugin for being idle, and starts it again after a
// restart. For that, ReportBusy makes or removes a file in the data folder, and logs a failure.
func (p *Profile) ReportBusy(isBusy bool) {
	if err := p.markBusy(isBusy); err != nil {
		slog.Error("cannot record whether the plugin is busy", "error", err)
	}
	p.process.reports.update(p.name, func(r *report) { r.isBusy = isBusy })
}

func (p *Profile) markBusy(isBusy bool) error {
	if p.dataDir == "" {
		return nil
	}
	path := filepath.Join(p.dataDir, busyFile)
	if isBusy {
		return os.WriteFile(path, nil, 0o600)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// profileTable holds the profiles of the latest Welcome on one stream. A table must not outlive its
// stream: a new broker names an unlisted profile only at that profile's next event, so a profile
// that is still in use would seem to be removed.
type profileTable struct {
	process *process

	mu     sync.Mutex
	byName map[string]*Profile
}

func newProfileTable(process *process) *profileTable {
	return &profileTable{process: process, byName: map[string]*Profile{}}
}

// get gives a profile that no Welcome has named empty settings, never another profile's.
func (t *profileTable) get(name string) *Profile {
	t.mu.Lock()
	defer t.mu.Unlock()
	if profile, ok := t.byName[name]; ok {
		return profile
	}
	return &Profile{name: name, process: t.process}
}

func (t *profileTable) has(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byName[name] != nil
}

// update applies a Welcome, and runs the plugin's handlers for what has changed.
func (t *profileTable) update(welcomed map[string]*pb.ProfileSettings) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, profile := range t.byName {
		if _, ok := welcomed[name]; !ok {
			delete(t.byName, name)
			t.process.profileRemoved(profile)
		}
	}
	for name, settings := range welcomed {
		config, dataDir := settings.GetConfig(), settings.GetDataDir()
		if known, ok := t.byName[name]; ok && bytes.Equal(known.config, config) && known.dataDir == dataDir {
			continue
		}
		profile := &Profile{name: name, config: config, dataDir: dataDir, process: t.process}
		t.byName[name] = profile
		t.process.profileAdded(profile)
	}
}
