// Command scripted is the test plugin that `hookwire conformance --suite sdk` needs.
package main

import (
	"context"
	"log"
	"strings"
	"sync"
	"time"

	"hookwire.invalid/hookwire"
)

// script holds the instructions of docs/conformance.md.
type script struct {
	SleepMs     int64   `json:"sleep_ms"`
	StallMs     int64   `json:"stall_ms"`
	Fail        bool    `json:"fail"`
	RetryOnceMs *int64  `json:"retry_once_ms"`
	Note        *string `json:"note"`
	Block       *string `json:"block"`
	Ask         *string `json:"ask"`
	Context     *string `json:"context"`
	Text        *string `json:"text"`
	Dispatch    *string `json:"dispatch"`
	Set         *string `json:"set"`
	Tell        string  `json:"tell"`
}

var (
	notesMu sync.Mutex
	notes   []string
	// retried has the ids of the events for which a retry has been asked.
	retried sync.Map
)

func main() {
	plugin := hookwire.New()
	plugin.Decide("*", decide)
	plugin.Observe("*", func(ctx context.Context, event *hookwire.Event) error {
		_, err := decide(ctx, event)
		return err
	})
	plugin.OnGap(func(context.Context, *hookwire.Gap) error {
		note("gap")
		return nil
	})
	plugin.Tool("scripted", "Follows a script.", `{"type": "object"}`, runTool)
	plugin.Command("scripted", "Repeats its text.", repeat)
	if err := plugin.Run(); err != nil {
		log.Fatal(err)
	}
}

func decide(ctx context.Context, event *hookwire.Event) (hookwire.Answer, error) {
	script, err := begin(ctx, event)
	switch {
	case err != nil:
		return hookwire.Answer{}, err
	case script.Block != nil:
		return hookwire.Block(*script.Block), nil
	case script.Ask != nil:
		return hookwire.Ask(*script.Ask), nil
	case script.Context != nil:
		return hookwire.AddContext(*script.Context), nil
	case script.Text != nil, script.Dispatch != nil:
		text, err := script.text(ctx, event)
		return hookwire.Replace(text), err
	case script.Set != nil:
		args, err := hookwire.Get[hookwire.Object](event.Payload, "args")
		if err == nil {
			err = args.Set(*script.Set, true)
		}
		return hookwire.Replace(args), err
	case script.Tell == "notes":
		return hookwire.Block(takeNotes()), nil
	case script.Tell == "config":
		var config struct {
			Word string `json:"word"`
		}
		err := event.Settings().Config(&config)
		return hookwire.Block(config.Word), err
	default:
		return hookwire.Allow(), nil
	}
}

func runTool(ctx context.Context, tool *hookwire.ToolInvocation) (string, error) {
	script, err := begin(ctx, &tool.Event)
	if err != nil {
		return "", err
	}
	return script.text(ctx, &tool.Event)
}

func repeat(_ context.Context, command *hookwire.CommandInvocation) (string, error) {
	return command.Text, nil
}

// begin reads the event's script, and follows the instructions that come before an answer.
func begin(ctx context.Context, event *hookwire.Event) (script, error) {
	script, err := hookwire.Get[script](event.Payload, "script")
	if err != nil {
		return script, err
	}
	select {
	case <-time.After(time.Duration(script.SleepMs) * time.Millisecond):
	case <-ctx.Done():
		return script, ctx.Err()
	}
	time.Sleep(time.Duration(script.StallMs) * time.Millisecond)

	if script.Fail {
		panic("as scripted")
	}
	if script.RetryOnceMs != nil {
		if _, wasRetried := retried.LoadOrStore(event.ID, true); !wasRetried {
			return script, &hookwire.RetryError{After: time.Duration(*script.RetryOnceMs) * time.Millisecond}
		}
	}
	if script.Note != nil {
		note(*script.Note)
	}
	return script, nil
}

func (s script) text(ctx context.Context, event *hookwire.Event) (string, error) {
	switch {
	case s.Dispatch != nil:
		return event.Host().DispatchTool(ctx, *s.Dispatch, nil)
	case s.Text != nil:
		return *s.Text, nil
	default:
		return "", nil
	}
}

func note(word string) {
	notesMu.Lock()
	defer notesMu.Unlock()
	notes = append(notes, word)
}

func takeNotes() string {
	notesMu.Lock()
	defer notesMu.Unlock()
	told := strings.Join(notes, " ")
	notes = nil
	return told
}
