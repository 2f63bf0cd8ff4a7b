package storageversion

import (
	"encoding/json"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
)

func TestStoredJSONIsJudgedWholeHoweverItOpens(t *testing.T) {
	const usual, rest = `{"kind":"Widget","apiVersion":"` + stable + `",`, `"metadata":{"name":"w"},"spec":{"count":3}`
	f := newFleet(t)
	r := f.replica("1.1", "1.1")
	f.check(r.build())
	for stored, valid := range map[string]bool{
		usual + rest + `}`: true,
		`{` + rest + `, "apiVersion": "` + stable + `", "kind": "Widget"}`: true,
		usual + rest + `,"apiVersion":"` + beta + `"}`:                     false,
		usual + rest + `,"kind":"Pod"}`:                                    false,
		usual + rest:                                                       false,
	} {
		object, err := runtime.Decode(r.keeper.storage.resources[0].codec, []byte(stored))
		if (err == nil) != valid || valid && object.(*widget[plainBeta]).Spec.Size != 3 {
			t.Errorf("%s: got %+v, %v", stored, object, err)
		}
	}
}

func TestServerThatStoresProtobufGoesOnDoingSo(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("json"), storedWidget(beta, "json", `{"size":2}`))
	r := f.replica("1.1", "1.1").storeProtobuf()
	r.run().waitServing().createMany(1)
	f.waitSettled(stable)
	for _, name := range []string{"json", "w0000"} {
		f.wantStored(name, "k8s\x00", stable+"\x12", `"count":`)
		f.check(r.patch(name, `{"spec":{"size":5}}`))
		f.wantStored(name, "k8s\x00", `"count":5`)
	}
}

// These stand in for generated protobuf methods. What they put inside Kubernetes' envelope is JSON.

func (w *widget[Spec]) body() []byte {
	data, _ := json.Marshal(w)
	return data
}
func (w *widget[Spec]) Size() int { return len(w.body()) }
func (w *widget[Spec]) MarshalToSizedBuffer(b []byte) (int, error) {
	return copy(b[len(b)-w.Size():], w.body()), nil
}
func (w *widget[Spec]) MarshalTo(b []byte) (int, error) { return copy(b, w.body()), nil }
func (w *widget[Spec]) Reset()                          { *w = widget[Spec]{} }
func (w *widget[Spec]) Unmarshal(data []byte) error     { return json.Unmarshal(data, w) }
