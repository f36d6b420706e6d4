// Package jsontext takes JSON text apart without converting its values, so that they stay exact.
// No error of this package quotes the text.
package jsontext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// MaxDepth is how deeply the broker lets a value nest.
const MaxDepth = 100

// The flaws of a text, each worded to follow the text's name.
var (
	ErrMalformed    = errors.New("is not JSON")
	ErrDuplicateKey = errors.New("has the same key twice")
	ErrTooDeep      = fmt.Errorf("nests more than %d levels deep", MaxDepth)
)

// Kind is one of JSON's types, with its article.
type Kind string

// The types of JSON.
const (
	Null    Kind = "null"
	Boolean Kind = "a boolean"
	Number  Kind = "a number"
	String  Kind = "a string"
	List    Kind = "a list"
	Object  Kind = "an object"
)

const space = " \t\r\n"

// KindOf returns the type of the value that text starts with. Empty text counts as null.
func KindOf(text []byte) Kind {
	text = bytes.TrimLeft(text, space)
	if len(text) == 0 {
		return Null
	}
	switch text[0] {
	case 'n':
		return Null
	case 't', 'f':
		return Boolean
	case '"':
		return String
	case '[':
		return List
	case '{':
		return Object
	default:
		return Number
	}
}

// Member is one key of an object with its value.
type Member struct {
	Key string
	// KeyText is the key as it was written, or nil. Key may not give it back, since Go replaces a
	// lone surrogate.
	KeyText []byte
	Value   []byte
}

// Members splits text, which must be a valid object.
func Members(text []byte) ([]Member, error) {
	parts := Parts(text)
	members := make([]Member, 0, len(parts)/2)
	seen := make(map[string]bool, len(parts)/2)
	for ; len(parts) > 0; parts = parts[2:] {
		member := Member{KeyText: parts[0], Value: parts[1]}
		if json.Unmarshal(member.KeyText, &member.Key) != nil {
			return nil, ErrMalformed
		}
		// Parsers disagree about which of two such values counts.
		if seen[member.Key] {
			return nil, ErrDuplicateKey
		}
		seen[member.Key] = true
		members = append(members, member)
	}
	return members, nil
}

// Parts splits text, which must be valid, into a list's items, or an object's keys and values by
// turns. The parts share the memory of text.
func Parts(text []byte) [][]byte {
	text = bytes.Trim(text, space)
	inner := bytes.Trim(text[1:len(text)-1], space)
	if len(inner) == 0 {
		return nil
	}

	var parts [][]byte
	start, depth := 0, 0
	for i := 0; i < len(inner); i++ {
		switch inner[i] {
		case '"':
			i = closingQuote(inner, i)
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case ',', ':':
			if depth == 0 {
				parts = append(parts, bytes.Trim(inner[start:i], space))
				start = i + 1
			}
		}
	}
	return append(parts, bytes.Trim(inner[start:], space))
}

func closingQuote(text []byte, opening int) int {
	i := opening + 1
	for ; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i
}

// CheckStrictly applies the broker's rules: text must be one value in UTF-8, within [MaxDepth], and
// without a duplicate key at any depth.
func CheckStrictly(text []byte) error {
	if !utf8.Valid(text) || !json.Valid(text) {
		return ErrMalformed
	}
	return checkNested(text, 0)
}

func checkNested(text []byte, depth int) error {
	kind := KindOf(text)
	if kind != List && kind != Object {
		return nil
	}
	if depth == MaxDepth {
		return ErrTooDeep
	}
	if kind == Object {
		if _, err := Members(text); err != nil {
			return err
		}
	}
	for _, part := range Parts(text) {
		if err := checkNested(part, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// Encode is [json.Marshal] without its escapes for HTML, which would change the text of strings
// that are only passed on.
func Encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		// The encoder's own error may quote a part of the value.
		return nil, fmt.Errorf("cannot write a %T as JSON; look for NaN, a cycle, a channel or a function in it", value)
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), nil
}
