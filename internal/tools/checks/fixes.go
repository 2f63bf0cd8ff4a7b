package checks

const clientcompat = "skewsafe's pkg/clientcompat (for k8s.io v0.35 and later)"

// The fixes for the three faults that pkg/clientcompat prevents. Each gives the fix by hand, and then the library's.
const (
	// WatchListFix is for a streaming list that never ends its initial events.
	WatchListFix = "If options.SendInitialEvents and AllowWatchBookmarks are set, make the storage's Watch send the " +
		"existing objects and then a bookmark with the annotation k8s.io/initial-events-end, or return 422. " +
		"Or call ApplyTo of " + clientcompat + ", which refuses streaming lists that the storage would not finish."
	// ModelNamesFix is for OpenAPI models that are named by Go import path.
	ModelNamesFix = "If the OpenAPI models are named by Go import path, generate OpenAPIModelName methods with " +
		"openapi-gen's --output-model-name-file. Or call ApplyTo of " + clientcompat + ", which renames them."
	// ProtobufFix is for protobuf that is offered for a type that lacks it.
	ProtobufFix = "The server offers protobuf for a type that lacks it. Generate protobuf code, or remove protobuf " +
		"from the group's NegotiatedSerializer. Or install the group with InstallAPIGroup of " + clientcompat +
		", which offers protobuf only for the types that have it."
)
