package clientcompat

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

const (
	asProtobuf    = runtime.ContentTypeProtobuf
	protobufFirst = asProtobuf + ",application/json"
	asMetadata    = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	metadataFirst = asProtobuf + asMetadata + ",application/json" + asMetadata + ",application/json"
)

func mixedGroup() resources {
	return resources{"widgets": widgets(streams(&Widget{})), "gadgets": gadgets()}
}

func TestProtobufIsDecidedForEachResource(t *testing.T) {
	control, s := start(t, stock, mixedGroup()), start(t, withLibrary, mixedGroup())
	for _, accept := range []string{protobufFirst, asProtobuf + ", */*", "application/json;q=0.5, " + asProtobuf} {
		for _, path := range []string{"widgets", "widgets/a"} {
			control.get(root+path, "Accept", accept).want(t, http.StatusNotAcceptable, "protobuf")
			s.get(root+path, "Accept", accept).want(t, http.StatusOK, `"kind":"Widget`)
		}
		s.get(root+"widgets?watch=true", "Accept", accept).want(t, http.StatusOK, `"kind":"Widget"`)
		s.get(root+"gadgets", "Accept", accept).want(t, http.StatusOK, asProtobuf)
	}
	for _, accept := range []string{metadataFirst, asProtobuf + asMetadata} {
		control.get(root+"widgets", "Accept", accept).want(t, http.StatusOK, asProtobuf)
		s.get(root+"widgets", "Accept", accept).want(t, http.StatusOK, asProtobuf)
	}
}

func TestWriteThatNeedsProtobufIsRefusedBeforeItIsStored(t *testing.T) {
	create := func(s testServer, headers ...string) answer {
		return s.do(http.MethodPost, root+"widgets", `{"metadata":{"name":"a"}}`, headers...)
	}
	controlStorage, storage := widgets(silent), widgets(silent)
	control := start(t, stock, resources{"widgets": controlStorage})
	s := start(t, withLibrary, resources{"widgets": storage})
	create(control, "Accept", asProtobuf).want(t, http.StatusNotAcceptable, "")
	create(s, "Accept", asProtobuf).want(t, http.StatusNotAcceptable, "")
	create(control, "Content-Type", asProtobuf).want(t, http.StatusBadRequest, "")
	create(s, "Content-Type", asProtobuf).want(t, http.StatusUnsupportedMediaType, "application/json")
	if controlStorage.writes.Load() != 1 || storage.writes.Load() != 0 {
		t.Errorf("stock stored %d, the library %d; want 1 and 0", controlStorage.writes.Load(), storage.writes.Load())
	}
}

func TestOpenAPIDoesNotOfferMissingProtobuf(t *testing.T) {
	for library, want := range map[bool]bool{stock: true, withLibrary: false} {
		document := start(t, library, resources{"widgets": widgets(silent)}).get(openAPIV3).body
		offer := `"` + asProtobuf + `;stream=watch"`
		if strings.Contains(document, offer) != want {
			t.Errorf("with the library %v: want %s to be offered: %v", library, offer, want)
		}
	}
}

func TestInheritedMarshalMethodIsNotProtobuf(t *testing.T) {
	scheme := newScheme("v1")
	encoder := protobuf.NewSerializer(scheme, scheme)
	data, err := runtime.Encode(encoder, &Review{Verdict: "guilty"})
	if err != nil || strings.Contains(string(data), "guilty") {
		t.Fatalf("want stock protobuf to drop the field silently, got %q, %v", data, err)
	}
	if kindHasProtobuf(groupVersion.WithKind("Review"), scheme, encoder) {
		t.Error("Review is taken to have protobuf")
	}
}
