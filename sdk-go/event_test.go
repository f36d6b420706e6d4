package hookwire

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoregistry"

	"hookwire.invalid/hookwire/internal/catalogue"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

func eventWith(fields map[string]string) *Event {
	payload := map[string][]byte{}
	for name, text := range fields {
		payload[name] = []byte(text)
	}
	return newEvent(&pb.Event{Profile: "work", Payload: payload}, nil, nil)
}

func TestATypedEventHasItsFieldsAndKeepsUnknownOnes(t *testing.T) {
	event := must(readEvent[PostApiRequest](eventWith(map[string]string{
		"usage":        `{"input_tokens": 7, "Output_Tokens": 8, "later": 9}`,
		"api_duration": "2",
		"response":     "null",
		"later":        "[1]",
		"broken":       "{",
	})))
	equal(t, event.Profile, "work")
	equal(t, event.Usage, Usage{InputTokens: 7})
	equal(t, event.APIDuration, 2.0)
	equal(t, event.Response.Has("id"), false)
	equal(t, event.Model, "")
	equal(t, event.Payload.Value("later").String(), "[1]")
	equal(t, event.Payload.Value("broken").String(), "{")
}

func TestAFieldOfAnotherTypeIsAnErrorThatNamesIt(t *testing.T) {
	_, err := readEvent[PreToolCall](eventWith(map[string]string{"args": `"secret"`}))
	equal(t, err.Error(), "in the payload, `args` is a string, not an object")
	_, err = readEvent[PostApiRequest](eventWith(map[string]string{"usage": `{"input_tokens": 1.5}`}))
	equal(t, err.Error(), "in the payload, `usage.input_tokens` is a number that does not fit the type int64")
}

func TestAnObserverSeesTheDecision(t *testing.T) {
	event := newEvent(&pb.Event{TimeUnixNano: 5, Decision: &pb.Decision{
		Verdict:  pb.Verdict_VERDICT_BLOCK,
		Original: []byte("{}"),
		Steps:    []*pb.Step{{Verdict: 99, DurationMicros: 3, ShadowRules: []*pb.ShadowRule{{Rule: "r", Verdict: 2}}}},
	}}, nil, nil)
	equal(t, event.Time.UnixNano(), 5)
	equal(t, event.Decision.Verdict, VerdictBlock)
	equal(t, event.Decision.Original.String(), "{}")
	step := event.Decision.Steps[0]
	equal(t, step.Verdict, "")
	equal(t, step.Duration, 3*time.Microsecond)
	equal(t, step.ShadowRules[0], ShadowRule{"r", VerdictAsk})
}

// Go would let a payload's field hide a member of the embedded envelope without a word.
func TestNoFieldOfAHookHidesAMemberOfTheEnvelope(t *testing.T) {
	envelope := reflect.TypeFor[*Event]()
	hooks := 0
	for node := range ast.Preorder(must(parser.ParseFile(token.NewFileSet(), "hooks.gen.go", nil, 0))) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			hooks++
		case *ast.Field:
			for _, name := range node.Names {
				_, isField := envelope.Elem().FieldByName(name.Name)
				if _, isMethod := envelope.MethodByName(name.Name); isField || isMethod {
					t.Errorf("%s is both a payload's field and a member of Event", name.Name)
				}
			}
		}
	}
	equal(t, hooks, len(catalogue.Hooks))
}

// A program may link its own stubs of the protocol, and a name that is registered twice panics.
func TestTheStubsLeaveProtobufsGlobalRegistriesAlone(t *testing.T) {
	equal(t, protoregistry.GlobalFiles.NumFilesByPackage("hookwire.v1"), 0)
	for _, name := range []string{"hookwire.v1.Event", "hookwire.v1.Hello"} {
		_, err := protoregistry.GlobalTypes.FindMessageByURL(name)
		equal(t, err, protoregistry.NotFound)
	}
}
