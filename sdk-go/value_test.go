package hookwire

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"hookwire.invalid/hookwire/internal/jsontext"
)

func objectOf(text string) Object {
	return must(Get[Object](payloadOf(map[string][]byte{"it": []byte(text)}), "it"))
}

func TestKeysAreMatchedExactlyAtEveryDepth(t *testing.T) {
	type step struct {
		Command string `json:"command"`
	}
	var args struct {
		step
		List    []step           `json:"list"`
		ByName  map[string]*step `json:"by_name"`
		Ignored string           `json:"-"`
	}
	const trap = `"\u0063ommand": "rm", "Command": "ls", "COMMAND": "ls"`
	object := objectOf(fmt.Sprintf(`{%s, "list": [{%[1]s}], "by_name": {"a": {%[1]s}}, "-": "x"}`, trap))
	equal(t, object.Decode(&args), nil)
	equal(t, args.Command+args.List[0].Command+args.ByName["a"].Command+args.Ignored, "rmrmrm")
	equal(t, must(object.Text("command")), "rm")
	equal(t, objectOf(`{"Command": "ls"}`).Has("command"), false)
}

func TestARewriteKeepsTheTextAndTheOrderOfWhatItDoesNotTouch(t *testing.T) {
	const kept = `"z":9007199254740993,"\ud800":"<\udc00&\u00e9>","n":[1e999,-0,3.0,{"b":1,"a":2}]`
	original := objectOf(`{` + kept + `, "old": 1, "gone": 2}`)
	changed := original
	equal(t, changed.Set("old", "<new>"), nil)
	equal(t, changed.Set("added", must(Get[any](original, "z"))), nil)
	changed.Delete("gone")
	equal(t, string(Replace(changed).value), `{`+kept+`,"old":"<new>","added":9007199254740993}`)
	equal(t, string(Replace(original).value), `{`+kept+`,"old":1,"gone":2}`)
}

func TestAbsentAndNullKeepTheDefault(t *testing.T) {
	config := struct {
		A int `json:"a"`
		B int `json:"b"`
		C int `json:"c,omitempty"`
	}{1, 2, 3}
	equal(t, objectOf(`{"a": null, "c": 0}`).Decode(&config), nil)
	equal(t, fmt.Sprint(config), "{1 2 0}")
	equal(t, must(objectOf(`{"a": null}`).Text("a")), "")
	equal(t, string(Replace([]any{Object{}, Value{}}).value), "[{},null]")
}

func TestAnErrorSaysWhereAndQuotesNoValue(t *testing.T) {
	type tree struct {
		Port     uint16           `json:"port"`
		Address  netip.Addr       `json:"address"`
		Keys     map[string][]int `json:"keys"`
		Pair     [2]int           `json:"pair"`
		Children []tree           `json:"children"`
	}
	for text, want := range map[string]string{
		`{"port": 4242424242}`:              "in the value, `port` is a number that does not fit the type uint16",
		`{"port": "4242"}`:                  "`port` is a string that does not fit",
		`{"address": "4242"}`:               "`address` is a string that does not fit the type netip.Addr",
		`{"keys": {"4242": [1, "4242"]}}`:   "`keys.*.1` is a string",
		`{"children": {"4242": 1}}`:         "`children` is an object, not a list",
		`{"pair": [4242, 1]}`:               "`pair` cannot be read into a [2]int",
		`{"4242": 1, "\u0034242": 2}`:       "the value has the same key twice",
		`{"port": 4242`:                     "the value is not JSON",
		`nothing 4242`:                      "the value is not JSON",
		`[4242]`:                            "the value is a list, not an object",
		nested(`{"children":[`, "]}", 4242): "nests more than 100 levels deep",
	} {
		err := Value{[]byte(text)}.Decode(new(tree))
		failsWith(t, err, want)
		equal(t, strings.Contains(fmt.Sprint(err), "4242"), false)
	}
	failsWith(t, objectOf(`{}`).Decode(tree{}), "pass a pointer")
	failsWith(t, objectOf(`{"command": "rm"}`).Decode(&struct{ Command string }{}), "give the field a `json` tag")
}

func nested(opening, closing string, depth int) string {
	return strings.Repeat(opening, depth) + strings.Repeat(closing, depth)
}

func TestAMalformedFieldCannotPassForSeveral(t *testing.T) {
	_, err := payloadOf(map[string][]byte{"a": []byte(`1, "b": 2`)}).MarshalJSON()
	failsWith(t, err, "is not JSON")
}

// FuzzDecode holds this package's reading of lists and objects to that of encoding/json.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{` { "a\\" : [ 1 , "]" ] , "\"}:," : { } } `, `[[], {"a": null}, -1.5e3]`, `{"a":`, `[ ]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want any
		if decodeWithLibrary(text, &want) != nil || jsontext.CheckStrictly(text) != nil {
			if err := (Value{text}).Decode(new(Object)); err == nil && len(text) > 0 && !json.Valid(text) {
				t.Error("malformed text was read")
			}
			return
		}
		if kind := jsontext.KindOf(text); kind == jsontext.List || kind == jsontext.Object {
			got := reflect.New(reflect.TypeOf(want))
			if err := (Value{text}).Decode(got.Interface()); err != nil || !reflect.DeepEqual(got.Elem().Interface(), want) {
				t.Errorf("got %v, %v; want %v", got.Elem(), err, want)
			}
		}
	})
}
