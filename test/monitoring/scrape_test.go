//go:build chart

package monitoring

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	job          = "skewsafe-apiserver"
	expiryMetric = "skewsafe_serving_cert_expiration_timestamp_seconds"
)

// A series has an id such as name{label="value"}.
type series struct {
	id    string
	value float64
}

var (
	samplePattern   = regexp.MustCompile(`(?m)^((?:skewsafe_|apiserver_storage_size)\w+)(?:\{(.*)\})? (\S+)$`)
	selectorPattern = regexp.MustCompile(`(\w+)\{(.*?)\}`)
)

// A scraper does what Prometheus does with the shipped ServiceMonitor.
type scraper struct {
	host    *controlplane.Host
	monitor serviceMonitor
	// seen has every series that was scraped.
	seen []series
}

func (s *scraper) secret(t *testing.T, ref corev1.SecretKeySelector) []byte {
	t.Helper()
	var value []byte
	controlplane.Eventually(t, "the Secret "+ref.Name, func() error {
		secret, err := s.host.Client.CoreV1().Secrets(s.monitor.Namespace).Get(t.Context(), ref.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if value = secret.Data[ref.Key]; len(value) == 0 {
			return fmt.Errorf("it has no %s", ref.Key)
		}
		return nil
	})
	return value
}

func (s *scraper) config(t *testing.T, replica *controlplane.Server) *rest.Config {
	t.Helper()
	endpoint := s.monitor.Spec.Endpoints[0]
	return &rest.Config{
		Host:        endpoint.Scheme + "://" + replica.Addr(),
		BearerToken: string(s.secret(t, endpoint.Authorization.Credentials)),
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: endpoint.TLSConfig.ServerName,
			CAData:     s.secret(t, endpoint.TLSConfig.CA.Secret),
		},
	}
}

// scrape returns the series that alerts may use, with the labels that Prometheus adds.
func scrape(t *testing.T, config *rest.Config) ([]series, error) {
	t.Helper()
	response, err := controlplane.Get(t, config, "/metrics")
	if err != nil {
		return nil, err
	}
	if response.Code != http.StatusOK {
		return nil, fmt.Errorf("%d: %s", response.Code, response.Body)
	}
	target := fmt.Sprintf(`job=%q,namespace="skewsafe",pod=%q`, job, config.Host)
	scraped := []series{{id: "up{" + target + "}", value: 1}}
	for _, sample := range samplePattern.FindAllStringSubmatch(response.Body, -1) {
		value, err := strconv.ParseFloat(sample[3], 64)
		must(t, err)
		if sample[1] == expiryMetric {
			value -= float64(time.Now().Unix()) // promtool's clock starts at 0.
		}
		scraped = append(scraped, series{id: sample[1] + "{" + target + "," + sample[2] + "}", value: value})
	}
	return scraped, nil
}

// waitFiring waits until the replicas are in a state in which exactly these alerts would fire.
func (s *scraper) waitFiring(t *testing.T, replicas []*controlplane.Server, alerts ...string) {
	t.Helper()
	controlplane.Eventually(t, fmt.Sprint("the alerts ", alerts), func() error {
		var all []series
		for _, replica := range replicas {
			scraped, err := scrape(t, s.config(t, replica))
			if err != nil {
				return err
			}
			all = append(all, scraped...)
		}
		s.seen = append(s.seen, all...)
		return checkFiring(t, all, alerts...)
	})
}

// checkSelectors fails unless each selector in the rules matches a series that was scraped.
func (s *scraper) checkSelectors(t *testing.T) {
	t.Helper()
	for _, r := range shippedRules(t).Groups[0].Rules {
		selectors := selectorPattern.FindAllStringSubmatch(r.Expr, -1)
		if len(selectors) == 0 {
			t.Errorf("%s has no selector with a job", r.Alert)
		}
		for _, selector := range selectors {
			matches := func(scraped series) bool {
				lacks := func(label string) bool { return !strings.Contains(scraped.id, label) }
				labels := strings.Split(selector[2], ", ")
				return strings.HasPrefix(scraped.id, selector[1]+"{") && !slices.ContainsFunc(labels, lacks)
			}
			if !slices.ContainsFunc(s.seen, matches) {
				t.Errorf("%s uses %s, which no replica exported", r.Alert, selector[0])
			}
		}
	}
}

// waitValue waits until the metric's first series is within the tolerance of a value.
func waitValue(t *testing.T, config *rest.Config, metric string, want, tolerance float64) {
	t.Helper()
	controlplane.Eventually(t, fmt.Sprint(metric, " to be ", want), func() error {
		scraped, err := scrape(t, config)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(scraped, func(s series) bool { return strings.HasPrefix(s.id, metric+"{") })
		if i < 0 {
			return fmt.Errorf("it is not among %v", scraped)
		}
		if got := scraped[i].value; got < want-tolerance || got > want+tolerance {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}
