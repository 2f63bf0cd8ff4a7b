package storageversion

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/component-base/metrics/testutil"
)

func TestQuotaMetricFollowsEtcd(t *testing.T) {
	registerMetrics()
	synctest.Test(t, func(t *testing.T) {
		const group = "quota.example.com"
		polls := []struct {
			name  string
			quota int64
			err   error
			want  float64
		}{
			{name: "at start", quota: 1000, want: 1000},
			{name: "while etcd is unreachable", err: errors.New("no answer"), want: 1000},
			{name: "after the quota was raised", quota: 2000, want: 2000},
			{name: "after the quota was removed", quota: -1, want: math.Inf(1)},
		}
		start := time.Now()
		go observeQuota(t.Context(), func(context.Context) (int64, error) {
			poll := polls[time.Since(start)/quotaInterval]
			return poll.quota, poll.err
		}, []string{group})
		for i, poll := range polls {
			time.Sleep(time.Until(start.Add(time.Duration(i) * quotaInterval))) // The clock is synctest's.
			synctest.Wait()
			got, err := testutil.GetGaugeMetricValue(etcdQuota.WithLabelValues(group))
			if err != nil || got != poll.want {
				t.Errorf("%s: got %v, %v, want %v", poll.name, got, err, poll.want)
			}
		}
	})
}
