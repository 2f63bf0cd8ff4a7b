// Package servingcert gives the replicas of an aggregated server a shared serving certificate that kube-apiserver can
// verify, without cert-manager. The certificate is kept in a Secret, and its CA is copied to the server's APIServices.
//
// There is no leader. Every replica runs the same controller, and optimistic concurrency resolves their conflicts.
package servingcert

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
)

// Options configure the shared certificate.
type Options struct {
	// Secret is the namespace/name of an existing Secret. If it is empty, the default, no certificate is managed.
	Secret string
	// Service is the name of the server's Service, in the Secret's namespace. The default is "apiserver".
	Service string
	// Validity is a certificate's lifetime. The default is a year.
	Validity time.Duration
	// Overlap is the pause between the steps of a rotation. The default is a minute.
	Overlap time.Duration
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	return &Options{Service: "apiserver", Validity: 365 * 24 * time.Hour, Overlap: time.Minute}
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Secret, "serving-cert-secret", o.Secret,
		"The namespace/name of an existing Secret in which the replicas keep a shared serving certificate. "+
			"They issue and renew it, and set its CA on their APIServices. Emptying the Secret starts a rotation.")
	fs.StringVar(&o.Service, "serving-cert-service", o.Service,
		"The name of the Service that the shared certificate is issued for, in the Secret's namespace. "+
			"APIServices that refer to another Service are not modified.")
	fs.DurationVar(&o.Validity, "serving-cert-validity", o.Validity,
		"The lifetime of the shared certificate. It is renewed when a third of its lifetime remains.")
	fs.DurationVar(&o.Overlap, "serving-cert-overlap", o.Overlap,
		"During a rotation, how long a new CA is in the APIServices' caBundle before the new certificate is served, "+
			"and how long the old CA stays there afterwards.")
}

// Validate checks the options, among themselves and against the generic serving options.
func (o *Options) Validate(serving *options.SecureServingOptions) []error {
	if o.Secret == "" {
		return nil
	}
	var errs []error
	secret := o.secret()
	if len(validation.IsDNS1123Label(secret.Namespace))+len(validation.IsDNS1123Subdomain(secret.Name)) > 0 {
		errs = append(errs, fmt.Errorf("--serving-cert-secret is %q: give a Secret's namespace/name", o.Secret))
	}
	if len(validation.IsDNS1123Label(o.Service)) > 0 {
		errs = append(errs, fmt.Errorf("--serving-cert-service is %q: give a Service's name, with no namespace", o.Service))
	}
	if o.Overlap <= 0 || o.Overlap > o.Validity/4 {
		errs = append(errs, fmt.Errorf("--serving-cert-overlap is %v: it must be positive and at most a quarter of "+
			"--serving-cert-validity (%v), or a certificate would expire before its successor is served", o.Overlap, o.Validity))
	}
	if serving.ServerCert.CertKey.CertFile != "" {
		errs = append(errs, errors.New("--serving-cert-secret and --tls-cert-file are mutually exclusive: remove one"))
	}
	return errs
}

// ApplyTo makes the server use the shared certificate, and keep its CA on the APIServices of the given versions. Call
// it after the generic options have been applied. Until the shared certificate is loaded, the server is unready, and
// answers probes with the certificate from the generic options.
//
// Without a Secret, it only adds the metric for the certificate's expiry.
func (o *Options) ApplyTo(config *server.RecommendedConfig, versions ...schema.GroupVersion) error {
	exportExpiry(config.SecureServing)
	if o.Secret == "" {
		return nil
	}
	core, err := kubernetes.NewForConfig(config.ClientConfig)
	if err != nil {
		return err
	}
	registration, err := apiregistration.NewForConfig(config.ClientConfig)
	if err != nil {
		return err
	}
	secret := o.secret()
	c := &controller{
		secret:      secret,
		service:     o.Service,
		overlap:     o.Overlap,
		issuer:      issuer{host: o.Service + "." + secret.Namespace + ".svc", validity: o.Validity},
		provider:    &provider{fallback: config.SecureServing.Cert, problem: errors.New("the Secret has not been read yet")},
		secrets:     core.CoreV1().Secrets(secret.Namespace),
		apiServices: registration.APIServices(),
	}
	for _, gv := range versions {
		c.apiServiceNames = append(c.apiServiceNames, gv.Version+"."+gv.Group)
	}
	config.SecureServing.Cert = c.provider
	config.AddReadyzChecks(healthz.NamedCheck("serving-cert", c.provider.ready))
	return config.AddPostStartHook("start-serving-cert", func(ctx server.PostStartHookContext) error {
		go c.run(ctx)
		return nil
	})
}

func (o *Options) secret() types.NamespacedName {
	namespace, name, _ := strings.Cut(o.Secret, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}
