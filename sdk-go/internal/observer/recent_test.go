package observer

import "testing"

func TestTheLatestEntriesAreKeptAndOldOnesAreNot(t *testing.T) {
	var entries recent[int, int]
	const count = 3*generation + 1
	for key := range count {
		entries.set(key, -key)
	}
	for key := count - generation; key < count; key++ {
		if value, ok := entries.get(key); !ok || value != -key {
			t.Fatalf("%d has the value %d, %t", key, value, ok)
		}
	}
	if _, ok := entries.get(count - 2*generation); ok {
		t.Error("an old entry is still there")
	}
}
