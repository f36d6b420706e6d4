package hookwire

// This file fills Go values from JSON text. encoding/json gets only the scalars and the values of
// type `any`, because it fills a struct without regard to the case of keys: "Command" could then
// hide "command" from a guard.

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"hookwire.invalid/hookwire/internal/jsontext"
)

// nestedError says where in a value a flaw is. The path holds only names from the program's own
// code, since the keys of a map may be as secret as its values.
type nestedError struct {
	path string
	flaw error
}

func (e *nestedError) Error() string {
	return fmt.Sprintf("`%s` %v", e.path, e.flaw)
}

// within adds an outer step to the path of a flaw.
func within(step string, flaw error) error {
	if inner, ok := errors.AsType[*nestedError](flaw); ok {
		return &nestedError{step + "." + inner.path, inner.flaw}
	}
	return &nestedError{step, flaw}
}

// describe words a flaw, if there is one, of the value with this name.
func describe(name string, flaw error) error {
	_, hasPath := errors.AsType[*nestedError](flaw)
	switch {
	case flaw == nil || name == "":
		return flaw
	case hasPath:
		return fmt.Errorf("in %s, %w", name, flaw)
	default:
		return fmt.Errorf("%s %w", name, flaw)
	}
}

func (v Value) check() error {
	if !json.Valid(v.JSON()) {
		return jsontext.ErrMalformed
	}
	return nil
}

func (v Value) decode(target any) error {
	pointer := reflect.ValueOf(target)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return fmt.Errorf("cannot be read into a %T; pass a pointer", target)
	}
	if err := v.check(); err != nil {
		return err
	}
	return decodeValid(v.text, pointer.Elem(), 0)
}

// decodeValid fills target from text that is known to be JSON.
func decodeValid(text []byte, target reflect.Value, depth int) error {
	if jsontext.KindOf(text) == jsontext.Null {
		return nil
	}
	if depth > jsontext.MaxDepth {
		return jsontext.ErrTooDeep
	}

	switch target := target.Addr().Interface().(type) {
	case *Value:
		*target = Value{text}
		return nil
	case *Object:
		object, err := parseObject(text)
		*target = object
		return err
	case *any:
		// The decoder would fill a struct to which the interface already points.
		*target = nil
		return decodeWithLibrary(text, target)
	case json.Unmarshaler, encoding.TextUnmarshaler, *[]byte:
		return decodeWithLibrary(text, target)
	}

	switch target.Kind() {
	case reflect.Pointer:
		return decodeValid(text, pointee(target), depth)
	case reflect.Slice:
		return decodeList(text, target, depth)
	case reflect.Map:
		return decodeMap(text, target, depth)
	case reflect.Struct:
		object, err := parseObject(text)
		if err != nil {
			return err
		}
		return decodeFields(object, target, func(member Value, field reflect.Value) error {
			return decodeValid(member.text, field, depth+1)
		})
	case reflect.Array, reflect.Interface:
		return unsupported(target)
	default:
		return decodeWithLibrary(text, target.Addr().Interface())
	}
}

func decodeWithLibrary(text []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(target) != nil {
		// The library's error, like that of most UnmarshalText methods, quotes the value.
		return fmt.Errorf("is %s that does not fit the type %s", jsontext.KindOf(text), reflect.TypeOf(target).Elem())
	}
	return nil
}

func decodeList(text []byte, target reflect.Value, depth int) error {
	if kind := jsontext.KindOf(text); kind != jsontext.List {
		return fmt.Errorf("is %s, not a list", kind)
	}
	items := jsontext.Parts(text)
	list := reflect.MakeSlice(target.Type(), len(items), len(items))
	for i, item := range items {
		if err := decodeValid(item, list.Index(i), depth+1); err != nil {
			return within(strconv.Itoa(i), err)
		}
	}
	target.Set(list)
	return nil
}

func decodeMap(text []byte, target reflect.Value, depth int) error {
	keyType, valueType := target.Type().Key(), target.Type().Elem()
	if keyType.Kind() != reflect.String {
		return unsupported(target)
	}
	object, err := parseObject(text)
	if err != nil {
		return err
	}
	// A new map, since the target's may be a default that other profiles share.
	entries := reflect.MakeMap(target.Type())
	for key, member := range object.All() {
		value := reflect.New(valueType).Elem()
		if err := decodeValid(member.text, value, depth+1); err != nil {
			return within("*", err)
		}
		entries.SetMapIndex(reflect.ValueOf(key).Convert(keyType), value)
	}
	target.Set(entries)
	return nil
}

// decodeFields passes each field of the struct target to decode, with the member that its tag names.
func decodeFields(object Object, target reflect.Value, decode func(Value, reflect.Value) error) error {
	for field, value := range target.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		isEmbeddedStruct := field.Anonymous && field.Type.Kind() == reflect.Struct
		switch {
		case key == "" && isEmbeddedStruct:
			if err := decodeFields(object, value, decode); err != nil {
				return err
			}
		case key == "-" || !field.IsExported():
			continue
		case key == "":
			// The field's Go name would match no key, and the field would stay empty in silence.
			return fmt.Errorf("cannot be read into the field %s; give the field a `json` tag", field.Name)
		default:
			if err := decode(object.Value(key), value); err != nil {
				return within(key, err)
			}
		}
	}
	return nil
}

// decodePayload fills the struct to which target points. Only the fields that the struct names are
// checked, so one that this SDK does not know can neither fail an event nor slow it down.
func decodePayload(payload Object, target any) error {
	decode := func(member Value, field reflect.Value) error {
		return member.decode(field.Addr().Interface())
	}
	return describe("the payload", decodeFields(payload, reflect.ValueOf(target).Elem(), decode))
}

func parseObject(text []byte) (Object, error) {
	if kind := jsontext.KindOf(text); kind != jsontext.Object {
		return Object{}, fmt.Errorf("is %s, not an object", kind)
	}
	members, err := jsontext.Members(text)
	return Object{members}, err
}

// pointee returns what pointer points to, which is made if the pointer is nil.
func pointee(pointer reflect.Value) reflect.Value {
	if pointer.IsNil() {
		pointer.Set(reflect.New(pointer.Type().Elem()))
	}
	return pointer.Elem()
}

func unsupported(target reflect.Value) error {
	return fmt.Errorf("cannot be read into a %s; use a slice, a struct or a map with string keys", target.Type())
}
