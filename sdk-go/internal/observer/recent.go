package observer

// generation is how many of its latest entries a [recent] keeps at least. That is far more than the
// broker can have in flight.
const generation = 8192

// recent is a map of bounded size, which forgets its oldest entries a generation at a time.
type recent[K comparable, V any] struct {
	newer, older map[K]V
}

func (r *recent[K, V]) get(key K) (V, bool) {
	if value, ok := r.newer[key]; ok {
		return value, true
	}
	value, ok := r.older[key]
	return value, ok
}

func (r *recent[K, V]) set(key K, value V) {
	if r.newer == nil || len(r.newer) == generation {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}

func (r *recent[K, V]) delete(key K) {
	delete(r.newer, key)
	delete(r.older, key)
}
