package hookwire

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"

	"hookwire.invalid/hookwire/internal/jsontext"
)

// Value is any JSON value, kept as the text in which it came. The zero Value is null.
type Value struct {
	text []byte
}

// Decode reads the value into target, which must be a pointer. It differs from json.Unmarshal
// where that could mislead a guard or spoil a rewrite:
//
//   - A key must match a field's `json` tag exactly, and each exported field must have such a tag.
//   - A number in an `any` becomes a json.Number, which keeps its text.
//   - Null leaves its target as it is, so target may come with defaults.
//   - An error says where the value is wrong, and never quotes it.
//
// A type with its own UnmarshalJSON or UnmarshalText method is read by that method.
func (v Value) Decode(target any) error {
	return describe("the value", v.decode(target))
}

// IsNull reports whether the value is null or absent.
func (v Value) IsNull() bool {
	return len(v.text) == 0 || string(bytes.TrimSpace(v.text)) == "null"
}

// JSON returns the value's text, in which a string has its quotes. Do not change the bytes. The
// broker does not check that the payload of an observed event is valid.
func (v Value) JSON() []byte {
	if len(v.text) == 0 {
		return []byte("null")
	}
	return slices.Clip(v.text)
}

// String returns the same text as [Value.JSON].
func (v Value) String() string {
	return string(v.JSON())
}

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) {
	return v.JSON(), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(text []byte) error {
	v.text = bytes.Clone(text)
	return nil
}

// Object is a JSON object. Its keys are matched exactly, and its members keep their order and their
// text, so a rewrite changes only what it sets. The zero Object is empty. Changing a copy of an
// Object does not change the original.
type Object struct {
	members []jsontext.Member
}

// payloadOf returns an object whose values, unlike those of any other, may not be valid JSON.
func payloadOf(fields map[string][]byte) Object {
	members := make([]jsontext.Member, 0, len(fields))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		members = append(members, jsontext.Member{Key: name, Value: fields[name]})
	}
	return Object{members}
}

// Get returns one member of object as a T, by the rules of [Value.Decode]. A member that is absent
// or null gives the zero T. A member of another type is an error.
func Get[T any](object Object, key string) (T, error) {
	var member T
	if err := object.Value(key).decode(&member); err != nil {
		var zero T
		return zero, describe("", within(key, err))
	}
	return member, nil
}

// Text is short for [Get] with the type string.
func (o Object) Text(key string) (string, error) {
	return Get[string](o, key)
}

// Value returns one member, which is null if the object lacks it.
func (o Object) Value(key string) Value {
	if i := o.index(key); i >= 0 {
		return Value{o.members[i].Value}
	}
	return Value{}
}

// Has reports whether the object has this member, with a value other than null.
func (o Object) Has(key string) bool {
	return !o.Value(key).IsNull()
}

// All yields the members in their order.
func (o Object) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for _, member := range o.members {
			if !yield(member.Key, Value{member.Value}) {
				return
			}
		}
	}
}

// Decode reads the whole object into target, by the rules of [Value.Decode].
func (o Object) Decode(target any) error {
	text, err := o.MarshalJSON()
	if err != nil {
		return err
	}
	return describe("the object", Value{text}.decode(target))
}

// Set replaces a member, or adds it at the end. The value is encoded as by json.Marshal.
func (o *Object) Set(key string, value any) error {
	text, err := jsontext.Encode(value)
	if err != nil {
		return fmt.Errorf("cannot set `%s`: %w", key, err)
	}
	// Copies of the object share the old slice.
	o.members = slices.Clone(o.members)
	if i := o.index(key); i >= 0 {
		o.members[i].Value = text
	} else {
		o.members = append(o.members, jsontext.Member{Key: key, Value: text})
	}
	return nil
}

// Delete removes a member, if the object has it.
func (o *Object) Delete(key string) {
	if i := o.index(key); i >= 0 {
		o.members = slices.Concat(o.members[:i], o.members[i+1:])
	}
}

// MarshalJSON implements json.Marshaler.
func (o Object) MarshalJSON() ([]byte, error) {
	text := []byte{'{'}
	for i, member := range o.members {
		// A malformed field of a payload could otherwise pass for several members.
		value := Value{member.Value}
		if err := value.check(); err != nil {
			return nil, describe("a member", err)
		}
		key := member.KeyText
		if key == nil {
			var err error
			if key, err = jsontext.Encode(member.Key); err != nil {
				return nil, err
			}
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, key...)
		text = append(text, ':')
		text = append(text, value.JSON()...)
	}
	return append(text, '}'), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (o *Object) UnmarshalJSON(text []byte) error {
	return Value{bytes.Clone(text)}.Decode(o)
}

func (o Object) index(key string) int {
	return slices.IndexFunc(o.members, func(member jsontext.Member) bool { return member.Key == key })
}
