package negotiate

import (
	"context"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

var (
	stateDesc = metrics.NewDesc("skewsafe_host_api_state",
		"1 for the current state and version of each API that the server needs from kube-apiserver.",
		[]string{"group", "resource", "state", "version"}, nil, metrics.ALPHA, "")
	staleDesc = metrics.NewDesc("skewsafe_host_api_stale_since_timestamp_seconds",
		"When the server stopped receiving changes of an API from kube-apiserver, or 0 if it is up to date.",
		[]string{"group", "resource"}, nil, metrics.ALPHA, "")
	blocksDesc = metrics.NewDesc("skewsafe_host_api_blocks_writes",
		"1 if some or all writes are refused because the server cannot read an API from kube-apiserver.",
		[]string{"group", "resource"}, nil, metrics.ALPHA, "")
	warningsDesc = metrics.NewDesc("skewsafe_host_api_warnings",
		"The number of warnings that /skewz shows for an API, such as policies that can never match.",
		[]string{"group", "resource"}, nil, metrics.ALPHA, "")
	changesMetric = metrics.NewCounterVec(&metrics.CounterOpts{
		Name:           "skewsafe_host_api_changes_total",
		Help:           "Changes of state or version of each API needed from kube-apiserver, by the state entered.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"group", "resource", "state"})

	statusCollector = &collector{}
	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(changesMetric)
		legacyregistry.CustomMustRegister(statusCollector)
	})
)

func countChange(s tracker.Status) {
	registerMetrics()
	changesMetric.WithLabelValues(s.Group, s.Resource, s.State).Inc()
}

// exportMetrics adds a tracker to the metrics until ctx ends.
func exportMetrics(ctx context.Context, t *tracker.Tracker) {
	registerMetrics()
	statusCollector.trackers.Store(t, nil)
	context.AfterFunc(ctx, func() { statusCollector.trackers.Delete(t) })
}

// collector reads the statuses at each scrape. The servers of one process share a registry, so it shows every state
// that any of them is in, and the worst of their other values.
type collector struct {
	metrics.BaseStableCollector
	trackers sync.Map // of *tracker.Tracker
}

func (*collector) DescribeWithStability(ch chan<- *metrics.Desc) {
	ch <- stateDesc
	ch <- staleDesc
	ch <- blocksDesc
	ch <- warningsDesc
}

func (c *collector) CollectWithStability(ch chan<- metrics.Metric) {
	byResource := map[schema.GroupResource][]tracker.Status{}
	for key := range c.trackers.Range {
		for _, s := range key.(*tracker.Tracker).Statuses() {
			resource := schema.GroupResource{Group: s.Group, Resource: s.Resource}
			byResource[resource] = append(byResource[resource], s)
		}
	}
	for resource, statuses := range byResource {
		gauge := func(desc *metrics.Desc, value int64, labels ...string) {
			labels = append([]string{resource.Group, resource.Resource}, labels...)
			ch <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, float64(value), labels...)
		}
		var staleSince, blocks, warnings int64
		shown := map[[2]string]bool{}
		for _, s := range statuses {
			if state := [2]string{s.State, s.Version}; !shown[state] {
				shown[state] = true
				gauge(stateDesc, 1, s.State, s.Version)
			}
			if !s.StaleSince.IsZero() && (staleSince == 0 || s.StaleSince.Unix() < staleSince) {
				staleSince = s.StaleSince.Unix()
			}
			if s.BlocksWrites {
				blocks = 1
			}
			if s.Warnings != "" {
				warnings = max(warnings, int64(strings.Count(s.Warnings, "\n")+1))
			}
		}
		gauge(staleDesc, staleSince)
		gauge(blocksDesc, blocks)
		gauge(warningsDesc, warnings)
	}
}
