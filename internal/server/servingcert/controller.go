package servingcert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/skewsafe/skewsafe/internal/server/objectwatch"
)

const fieldManager = "skewsafe-serving-cert"

// A controller reconciles the Secret, the APIServices' CA bundles and the certificate that this replica serves.
type controller struct {
	secret          types.NamespacedName
	service         string
	apiServiceNames []string
	overlap         time.Duration
	issuer          issuer
	provider        *provider
	secrets         corev1client.SecretInterface
	apiServices     apiregistration.APIServiceInterface

	// unchanged records since when this replica has seen the same data in the Secret, with its CA bundle on every
	// APIService. Each replica measures the overlap itself, so their clocks need not agree.
	unchanged struct {
		data  map[string][]byte
		since time.Time
	}
}

func (c *controller) run(ctx context.Context) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](100*time.Millisecond, 30*time.Second)
	queue := workqueue.NewTypedRateLimitingQueue(backoff)
	context.AfterFunc(ctx, queue.ShutDown)
	changed := func() { queue.Add(struct{}{}) }

	// The watches only trigger a sync, which reads from kube-apiserver. With a stale cache, one replica could undo
	// another's change.
	go objectwatch.Run(ctx, c.secrets, &corev1.Secret{}, c.secret.Name, changed)
	for _, name := range c.apiServiceNames {
		go objectwatch.Run(ctx, c.apiServices, &apiregistrationv1.APIService{}, name, changed)
	}
	for changed(); ; {
		key, shutdown := queue.Get()
		if shutdown {
			return
		}
		if wait, err := c.sync(ctx); err == nil {
			queue.Forget(key)
			// Sync at least hourly, because timers do not advance while a machine is suspended.
			queue.AddAfter(key, min(wait, time.Hour))
		} else {
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				c.provider.setProblem(err)
				klog.FromContext(ctx).Error(err, "Cannot maintain the serving certificate")
			}
			queue.AddRateLimited(key)
		}
		queue.Done(key)
	}
}

// sync reconciles once, and returns the time until the next step of a rotation is due.
func (c *controller) sync(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	// Read the APIServices first. If another replica writes a newer bundle after we read the Secret, our patch then
	// fails with a conflict.
	apiServices, registrationErr := c.ownAPIServices(ctx)
	secret, err := c.secrets.Get(ctx, c.secret.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("the Secret %s does not exist: create it empty, or apply the manifests again", c.secret)
	} else if err != nil {
		return 0, fmt.Errorf("reading the Secret %s, which needs get, list, watch and update: %w", c.secret, err)
	}

	now := time.Now()
	s := c.issuer.read(secret.Data, now)
	unchanged := registrationErr == nil && equalData(c.unchanged.data, secret.Data)
	for _, apiService := range apiServices {
		unchanged = unchanged && bytes.Equal(apiService.Spec.CABundle, s.bundle)
	}
	overlapElapsed := unchanged && now.Sub(c.unchanged.since) >= c.overlap
	if s, err = c.issuer.advance(s, c.provider.current(), overlapElapsed, now); err != nil {
		return 0, err
	}
	if data := s.data(); !equalData(data, secret.Data) {
		unchanged = false
		secret.Data = data
		if _, err := c.secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
			return 0, fmt.Errorf("updating the Secret %s: %w", c.secret, err)
		}
	}
	if c.provider.serve(s.current) {
		klog.FromContext(ctx).Info("Serving the shared certificate", "secret", c.secret, "notAfter", s.current.notAfter)
	}

	if err := errors.Join(registrationErr, c.inject(ctx, apiServices, s.bundle)); err != nil {
		c.unchanged.data = nil
		return 0, err
	}
	if !unchanged {
		c.unchanged.data = secret.Data
		c.unchanged.since = time.Now()
	}
	if s.rotating() {
		return time.Until(c.unchanged.since.Add(c.overlap)), nil
	}
	return time.Until(c.issuer.renewAt(s.current)), nil
}

// ownAPIServices returns those of our APIServices that are registered and point at our Service.
func (c *controller) ownAPIServices(ctx context.Context) ([]*apiregistrationv1.APIService, error) {
	var own []*apiregistrationv1.APIService
	var errs []error
	for _, name := range c.apiServiceNames {
		apiService, err := c.apiServices.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			err = fmt.Errorf("reading the APIService %s, which needs get, list, watch and patch: %w", name, err)
			errs = append(errs, err)
		} else if ref := apiService.Spec.Service; ref != nil && ref.Namespace == c.secret.Namespace && ref.Name == c.service {
			own = append(own, apiService)
		}
	}
	return own, errors.Join(errs...)
}

func (c *controller) inject(ctx context.Context, apiServices []*apiregistrationv1.APIService, bundle []byte) error {
	for _, apiService := range apiServices {
		if bytes.Equal(apiService.Spec.CABundle, bundle) {
			continue
		}
		var patch struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
			} `json:"metadata"`
			Spec struct {
				CABundle              []byte `json:"caBundle"`
				InsecureSkipTLSVerify bool   `json:"insecureSkipTLSVerify"` // must be false if caBundle is set
			} `json:"spec"`
		}
		patch.Metadata.ResourceVersion = apiService.ResourceVersion
		patch.Spec.CABundle = bundle
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		options := metav1.PatchOptions{FieldManager: fieldManager}
		if _, err := c.apiServices.Patch(ctx, apiService.Name, types.MergePatchType, body, options); err != nil {
			return fmt.Errorf("setting the CA bundle of the APIService %s: %w", apiService.Name, err)
		}
		klog.FromContext(ctx).Info("Set the CA bundle", "apiService", apiService.Name)
	}
	return nil
}

func equalData(a, b map[string][]byte) bool { return maps.EqualFunc(a, b, bytes.Equal) }
