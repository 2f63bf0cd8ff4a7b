// Package fence wraps a resource's storage, so that each write uses the current storage version, stores only what every
// replica can read, and commits only if the storage record is unchanged.
package fence

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/recognizer"
	"k8s.io/apimachinery/pkg/runtime/serializer/versioning"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// ErrUnknownVersion is the error for an object that another release stored in a version that this one does not know.
var ErrUnknownVersion = errors.New("stored in a version that this release does not know")

// Format is the kind and media type that a server's own codec writes.
type Format struct {
	Kind     schema.GroupVersionKind
	Protobuf bool
}

// FormatOf determines a codec's Format by encoding an example object.
func FormatOf(scheme *runtime.Scheme, own runtime.Encoder, example runtime.Object) (Format, error) {
	data, err := runtime.Encode(own, example)
	if err != nil {
		return Format{}, err
	}
	asProtobuf := protobuf.NewSerializer(scheme, scheme)
	if isProtobuf, _, _ := asProtobuf.RecognizesData(data); isProtobuf {
		var envelope runtime.Unknown
		_, _, err := asProtobuf.Decode(data, nil, &envelope)
		return Format{Kind: envelope.GroupVersionKind(), Protobuf: true}, err
	}
	if !bytes.HasPrefix(data, []byte("{")) {
		return Format{}, errors.New("its codec writes neither JSON nor protobuf: use one of them")
	}
	kind, err := json.DefaultMetaFactory.Interpret(data)
	if err != nil {
		return Format{}, err
	}
	return Format{Kind: *kind}, nil
}

// InMemoryKind returns the kind of the objects that a registry hands to its storage.
func InMemoryKind(scheme *runtime.Scheme, example runtime.Object) (schema.GroupVersionKind, error) {
	kinds, _, err := scheme.ObjectKinds(example)
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	isInternal := func(kind schema.GroupVersionKind) bool { return kind.Version == runtime.APIVersionInternal }
	return kinds[max(0, slices.IndexFunc(kinds, isInternal))], nil
}

// Codec encodes and decodes one resource, in each version that the replica knows. It does no I/O.
type Codec struct {
	kind     schema.GroupKind
	protobuf bool
	decoder  runtime.Decoder
	versions map[string]storedVersion
	// newest is the most preferred version.
	newest string
}

type storedVersion struct {
	tree *shape.Node
	// stored writes the media type of the server's own codec. asJSON writes JSON, in which field paths can be found.
	stored, asJSON runtime.Encoder
	// gated holds the path of each gated field that the Go type has, by name. values holds each gated enum value.
	gated, values map[string]string
	// removed holds the place in a protobuf message of each path that was removed.
	removed map[string]shape.Numbers
}

// NewCodec returns a codec for apiVersions, of which the last is the most preferred.
func NewCodec(scheme *runtime.Scheme, inMemory schema.GroupVersionKind, format Format, apiVersions []string,
	history shape.Resource,
) (*Codec, error) {
	asJSON := json.NewSerializerWithOptions(newPrefixes(inMemory.Kind, apiVersions), scheme, scheme,
		json.SerializerOptions{Strict: true})
	asProtobuf := protobuf.NewSerializer(scheme, scheme)
	decoder := recognizer.NewDecoder(asJSON, asProtobuf)
	var encoder runtime.Encoder = asJSON
	if format.Protobuf {
		encoder = asProtobuf
	}

	c := &Codec{
		kind:     inMemory.GroupKind(),
		protobuf: format.Protobuf,
		decoder:  versioning.NewDefaultingCodecForScheme(scheme, nil, decoder, nil, inMemory.GroupVersion()),
		versions: map[string]storedVersion{},
		newest:   apiVersions[len(apiVersions)-1],
	}
	for _, apiVersion := range apiVersions {
		kind := schema.FromAPIVersionAndKind(apiVersion, inMemory.Kind)
		example, err := scheme.New(kind)
		if err != nil {
			return nil, err
		}
		version := storedVersion{
			tree:    shape.TreeOf(reflect.TypeOf(example)),
			stored:  versioning.NewDefaultingCodecForScheme(scheme, encoder, nil, kind.GroupVersion(), nil),
			asJSON:  versioning.NewDefaultingCodecForScheme(scheme, asJSON, nil, kind.GroupVersion(), nil),
			gated:   map[string]string{},
			values:  map[string]string{},
			removed: map[string]shape.Numbers{},
		}
		paths := version.tree.Paths()
		for _, f := range history.Fields {
			if path := f.Paths[apiVersion]; slices.Contains(paths, path) {
				version.gated[f.Name] = path
			} else if shape.IsValue(path) {
				version.values[f.Name] = path
			}
		}
		for path, removal := range history.Removed[apiVersion] {
			if numbers, ok := version.tree.NumbersOf(path, removal.Type); ok {
				version.removed[path] = numbers
			}
		}
		c.versions[apiVersion] = version
	}
	return c, nil
}

// Stored is a value from etcd, decoded.
type Stored struct {
	Data   []byte
	Object runtime.Object
	// Unknown has the paths in Data that Object does not hold. Its APIVersion may be set even if decoding fails.
	Unknown
}

// Decode decodes data as upstream's codec does, and also reports the unknown paths that it skipped. into may be nil.
func (c *Codec) Decode(data []byte, into runtime.Object) (Stored, error) {
	stored := Stored{Data: data}
	object, kind, err := c.decoder.Decode(data, nil, into)
	if kind != nil {
		if kind.GroupKind() != c.kind || kind.Version == runtime.APIVersionInternal {
			return stored, fmt.Errorf("the stored value is not a %s", c.kind.Kind)
		}
		stored.APIVersion = kind.GroupVersion().String()
		if _, known := c.versions[stored.APIVersion]; !known {
			return stored, fmt.Errorf("%w: %s", ErrUnknownVersion, stored.APIVersion)
		}
	}
	if runtime.IsStrictDecodingError(err) && kind != nil {
		// The kind was read from the first bytes, and a duplicate key later in the JSON could contradict it.
		if shape.RepeatsKind(data) {
			return stored, errors.New("the stored value has more than one apiVersion or kind")
		}
		stored.Paths = c.versions[stored.APIVersion].tree.Unknown(data)
	} else if err != nil {
		return stored, err
	} else if !isJSON(data) {
		stored.Paths = c.versions[stored.APIVersion].removedIn(data)
	}
	stored.Object = object
	return stored, nil
}

// removedIn returns the removed paths that a protobuf value may hold. The decoder skips them without a word.
func (v storedVersion) removedIn(data []byte) []string {
	if len(v.removed) == 0 {
		return nil
	}
	var envelope runtime.Unknown
	_, _, err := protobuf.NewSerializer(nil, nil).Decode(data, nil, &envelope)
	var paths []string
	for path, numbers := range v.removed {
		if err != nil || numbers.MayBeIn(envelope.Raw) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// prefixes identify the kind of stored JSON from its first bytes, if they are exactly as the encoder writes them.
// Upstream parses the whole object for that, which takes a third of the decoding time. The saving offsets the cost of
// strict decoding and of the transaction's extra conditions.
type prefixes map[string]schema.GroupVersionKind

func newPrefixes(kind string, apiVersions []string) prefixes {
	p := prefixes{}
	for _, apiVersion := range apiVersions {
		prefix := fmt.Sprintf(`{"kind":%q,"apiVersion":%q,`, kind, apiVersion)
		p[prefix] = schema.FromAPIVersionAndKind(apiVersion, kind)
	}
	return p
}

func (p prefixes) Interpret(data []byte) (*schema.GroupVersionKind, error) {
	for prefix, kind := range p {
		if bytes.HasPrefix(data, []byte(prefix)) {
			return new(kind), nil
		}
	}
	return json.DefaultMetaFactory.Interpret(data)
}
