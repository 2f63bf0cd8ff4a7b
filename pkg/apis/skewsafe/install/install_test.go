package install

import (
	"math/rand"
	"testing"

	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/apitesting/roundtrip"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	skewsafefuzzer "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/fuzzer"
)

func newScheme(t testing.TB) (*runtime.Scheme, serializer.CodecFactory) {
	scheme := runtime.NewScheme()
	if err := Install(scheme); err != nil {
		t.Fatal(err)
	}
	return scheme, serializer.NewCodecFactory(scheme)
}

// FuzzRoundTrip takes random objects of every kind through every version and back. go test runs the seeds.
func FuzzRoundTrip(f *testing.F) {
	scheme, codecs := newScheme(f)
	f.Add(int64(1))
	f.Add(int64(2))
	f.Fuzz(func(t *testing.T, seed int64) {
		filler := fuzzer.FuzzerFor(fuzzer.MergeFuzzerFuncs(metafuzzer.Funcs, skewsafefuzzer.Funcs), rand.NewSource(seed), codecs)
		for kind := range scheme.KnownTypes(skewsafe.SchemeGroupVersion) {
			if kind != "WatchEvent" {
				roundtrip.RoundTripSpecificKindWithoutProtobuf(t, skewsafe.SchemeGroupVersion.WithKind(kind), scheme, codecs, filler, nil)
			}
		}
	})
}

func TestBothVersionsDecodeToTheSamePool(t *testing.T) {
	_, codecs := newScheme(t)
	for _, c := range []struct {
		version, spec string
		replicas      int32
	}{
		{"v1beta1", `{"size":3,"image":"i"}`, 3},
		{"v1beta1", `{"size":0,"image":"i"}`, 0},
		{"v1beta1", `{"image":"i"}`, 1},
		{"v1", `{"replicas":3,"template":{"image":"i"}}`, 3},
		{"v1", `{"replicas":0,"template":{"image":"i"}}`, 0},
		{"v1", `{"template":{"image":"i"}}`, 1},
	} {
		object, err := runtime.Decode(codecs.UniversalDecoder(), []byte(`{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/`+c.version+`","spec":`+c.spec+`}`))
		if err != nil {
			t.Fatal(err)
		}
		if spec := object.(*skewsafe.WorkerPool).Spec; *spec.Replicas != c.replicas || spec.Template.Image != "i" || spec.DrainTimeoutSeconds != nil {
			t.Errorf("%s %s: got %d replicas and %+v", c.version, c.spec, *spec.Replicas, spec)
		}
	}
}
