package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// WaitForHost blocks while kube-apiserver is unreachable or starting, and fails only if ctx ends. It returns nil for
// permanent errors, such as a wrong CA or token, and leaves it to the caller's next request to report them.
//
// It uses the connection that client-go shares between the server's clients. So their first requests, which they do not
// all retry, go to a kube-apiserver that answers.
func (p *Prober) WaitForHost(ctx context.Context) error {
	lastOutage := time.Now()
	disconnect := false
	for attempt := 0; ; attempt++ {
		req := newGet(ctx, p.host.JoinPath("api"))
		req.Close = disconnect
		resp, err := sendToFastest(p.shared.Do, req)
		code := 0
		if err == nil {
			code = resp.StatusCode
			err = apis.Refusal(resp)
		}
		// If this kube-apiserver refuses a second time, leave it for another.
		disconnect = !disconnect && code != 0
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		switch {
		case untrusted:
			return nil
		case code == 0 || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
			lastOutage = time.Now()
		case code != http.StatusUnauthorized && code != http.StatusForbidden, time.Since(lastOutage) > startupPeriod:
			return nil
		}
		if attempt%30 == 0 {
			klog.InfoS("Waiting for kube-apiserver", "host", p.host.Redacted(), "err", err)
		}
		if !Pause(ctx, retryInterval, nil) {
			return fmt.Errorf("stopped while waiting for kube-apiserver (%w): %w", err, ctx.Err())
		}
	}
}

// CheckRequired fails unless kube-apiserver serves each of the APIs and lets the server list it. Call it before Run.
func (p *Prober) CheckRequired(ctx context.Context, required []*tracker.API) error {
	for _, api := range required {
		p.Use(api.Feature)
	}
	var errs []error
	for _, t := range p.targets {
		if slices.Contains(required, t.API) {
			errs = append(errs, p.checkRequired(ctx, t))
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("stopped while waiting for kube-apiserver: %w", ctx.Err())
	}
	return errors.Join(errs...)
}

func (p *Prober) checkRequired(ctx context.Context, t *target) error {
	flag := tracker.FlagName(t.Feature)
	s := t.awaitServed(ctx)
	switch s.Phase {
	case state.Unprobed:
		return fmt.Errorf("--%s is required, but the server cannot read %s: %s", flag, t.GroupResource(), s.Failure)
	case state.Absent:
		return errors.New(t.RequiredButAbsent())
	}
	resp, err := sendToFastest(p.client.Do, newGet(ctx, shortList(p.host, t.API.API, s.Version)))
	if err == nil {
		err = apis.Decode(resp, &metav1.TypeMeta{})
	}
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("--%s is required, but the server %s", flag, t.Refusal(s.Version, err.Error()))
	}
	return nil
}

// awaitServed waits until the first probe has found the API, or has heard from even the slowest kube-apiserver.
func (t *target) awaitServed(ctx context.Context) state.State {
	for {
		s, moved := t.Discovered()
		if s.Version != "" || ctx.Err() != nil {
			return s
		}
		select {
		case <-moved:
		case <-ctx.Done():
		case <-t.finished:
			s, _ = t.Discovered()
			return s
		}
	}
}
