// Package hookwirev1 holds the generated stubs of the plugin protocol.
package hookwirev1

import "google.golang.org/protobuf/reflect/protoregistry"

// The stubs register themselves here, and not in protobuf's global registries. Those panic at the
// start of a program that links a second copy of the same .proto files, such as a gateway's stubs.
var (
	privateFiles = new(protoregistry.Files)
	privateTypes = new(protoregistry.Types)
)
