package servingcert

import (
	"sync"
	"sync/atomic"

	"k8s.io/apiserver/pkg/server"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	expiryDesc = metrics.NewDesc("skewsafe_serving_cert_expiration_timestamp_seconds",
		"When the certificate that this replica serves expires, in seconds since 1970.", nil, nil, metrics.ALPHA, "")

	expiry          = &expiryCollector{}
	registerMetrics = sync.OnceFunc(func() { legacyregistry.CustomMustRegister(expiry) })
)

// exportExpiry reports on the given server's certificate. The servers of one process share a registry, so the last
// one replaces the others.
func exportExpiry(serving *server.SecureServingInfo) {
	expiry.serving.Store(serving)
	registerMetrics()
}

// expiryCollector reads the certificate from memory at each scrape, so it follows a rotation or a reloaded file.
type expiryCollector struct {
	metrics.BaseStableCollector
	serving atomic.Pointer[server.SecureServingInfo]
}

func (*expiryCollector) DescribeWithStability(ch chan<- *metrics.Desc) {
	ch <- expiryDesc
}

func (c *expiryCollector) CollectWithStability(ch chan<- metrics.Metric) {
	serving := c.serving.Load()
	if serving == nil || serving.Cert == nil {
		return
	}
	chain, _ := serving.Cert.CurrentCertKeyContent()
	if certs, err := certutil.ParseCertsPEM(chain); err == nil {
		ch <- metrics.NewLazyConstMetric(expiryDesc, metrics.GaugeValue, float64(certs[0].NotAfter.Unix()))
	}
}
