//go:build k8s_v0_38

package storageversion

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

type compressingFactory struct {
	*serveroptions.SimpleStorageFactory
}

func (f compressingFactory) NewConfig(resource schema.GroupResource, example runtime.Object) (*storagebackend.ConfigForResource, error) {
	config, err := f.SimpleStorageFactory.NewConfig(resource, example)
	config.CompressionRule.Algorithm = 1
	return config, err
}

// marking stands in for upstream's compression, which a test cannot import either. The argument only gives the type.
func marking[Rule any](Rule) func(value.Transformer, Rule, schema.GroupResource) value.Transformer {
	return func(value.Transformer, Rule, schema.GroupResource) value.Transformer {
		return value.NewPrefixTransformers(nil, value.PrefixTransformer{Prefix: []byte("\x00"), Transformer: identity.NewEncryptCheckTransformer()})
	}
}

// It sets a global, so it is not parallel.
func TestConfiguredCompressionIsUsedOrRefused(t *testing.T) {
	f := &fleet{t: t, etcd: etcd, prefix: "/compression"}
	compressing := func(release string) *replica {
		r := f.replica(release, release)
		r.factory = compressingFactory{&serveroptions.SimpleStorageFactory{StorageConfig: r.etcdOptions.StorageConfig}}
		return r
	}
	wantText(t, "the error", fmt.Sprint(compressing("1.0").build()), "EnableCompression")

	EnableCompression(marking(storagebackend.ConfigForResource{}.CompressionRule))
	defer func() { upstream.Compress = nil }()
	old := compressing("1.0").run().waitServing()
	old.createMany(1)
	old.stop()
	compressing("1.1").run()
	f.waitSettled(stable)
	f.wantStored("w0000", "\x00", stable+`"`)
}
