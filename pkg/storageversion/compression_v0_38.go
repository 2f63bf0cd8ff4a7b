//go:build k8s_v0_38

package storageversion

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

// EnableCompression lets a Keeper's resources read and write compressed values. Pass it WithCompression of
// k8s.io/apiserver/pkg/storage/value/compression, before any registry is built. A server needs it if storage
// compression is configured, or ever was.
//
// The library cannot import that package itself while it also supports k8s.io/apiserver v0.37, which lacks it.
func EnableCompression[Rule any](
	withCompression func(value.Transformer, Rule, schema.GroupResource) value.Transformer,
) {
	upstream.Compress = func(delegate value.Transformer, config *storagebackend.ConfigForResource) value.Transformer {
		return withCompression(delegate, any(config.CompressionRule).(Rule), config.GroupResource)
	}
}
