package storageversion

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	readyzPath = "/readyz"
	// readyzInterval is how often a replica that has never been ready requests its own readyzPath.
	readyzInterval = 2 * time.Second
)

// withReadinessReport tells the coordinator when readyzPath first passes.
func (k *Keeper) withReadinessReport(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != readyzPath || k.coordinator.HasBeenReady() {
			api.ServeHTTP(w, r)
			return
		}
		response := httptest.NewRecorder()
		api.ServeHTTP(response, r)
		if response.Code == http.StatusOK {
			k.coordinator.MarkReady()
		}
		maps.Copy(w.Header(), response.Header())
		w.WriteHeader(response.Code)
		_, _ = response.Body.WriteTo(w) // An error means that the client has disconnected.
	})
}

// pollReadiness requests readyzPath until it passes or ctx ends, because the server's pod may have no such probe.
func (k *Keeper) pollReadiness(ctx context.Context) {
	handler := k.withReadinessReport(k.routes.handler)
	_ = wait.PollUntilContextCancel(ctx, readyzInterval, false, func(ctx context.Context) (bool, error) {
		if k.coordinator.HasBeenReady() {
			return true, nil
		}
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, readyzPath, nil))
		return false, nil
	})
}

// checkReady never fails again once it has passed. After that, a write that cannot proceed waits or fails on its own,
// and reads continue.
func (k *Keeper) checkReady(*http.Request) error {
	if !k.coordinator.View().Loaded() {
		return errors.New("this replica has not joined the storage record: serve through Keeper.Run")
	}
	if time.Now().After(*k.warmBy.Load()) {
		return nil
	}
	for _, r := range k.storage.resources {
		for _, warmup := range r.warmups {
			if err := warmup(); err != nil {
				return fmt.Errorf("the watch cache of %s is still filling: %w", r.ID, err)
			}
		}
	}
	k.warmBy.Store(&time.Time{})
	return nil
}
