package clientcompat

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	auditfake "k8s.io/apiserver/plugin/pkg/audit/fake"
)

// A shardReader returns the shard that a method of the storage selects, which is empty for all shards.
type shardReader func(selector string) (string, error)

func ignoreShard(string) (string, error) { return "", nil }

func parseShard(selector string) (string, error) {
	if selector != "" && selector != "left" {
		return "", apierrors.NewBadRequest("unknown selector " + selector)
	}
	return selector, nil
}

// parseShardAsV37 fails as the generic registry of v0.37 does.
func parseShardAsV37(selector string) (string, error) {
	if _, err := parseShard(selector); err != nil {
		return "", errors.New("invalid shard selector")
	}
	return selector, nil
}

// shardedStorage records which shards it is made to delete.
type shardedStorage struct {
	*storage
	listShard, deleteShard shardReader
	// ignoresOptions makes DeleteCollection ignore dryRun and labelSelector.
	ignoresOptions bool

	mu      sync.Mutex
	deleted []string
}

func (s *shardedStorage) List(_ context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	_, err := s.listShard(shardOf(options))
	return s.NewList(), err
}

// Delete exists because k8s.io/apiserver reads the options of DeleteCollection only if it does.
func (s *shardedStorage) Delete(
	context.Context, string, rest.ValidateObjectFunc, *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	return s.New(), true, nil
}

func (s *shardedStorage) DeleteCollection(
	_ context.Context, _ rest.ValidateObjectFunc, options *metav1.DeleteOptions, list *internalversion.ListOptions,
) (runtime.Object, error) {
	shard, err := s.deleteShard(shardOf(list))
	hasLabels := list.LabelSelector != nil && !list.LabelSelector.Empty()
	if err == nil && (s.ignoresOptions || len(options.DryRun) == 0 && !hasLabels) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.deleted = append(s.deleted, cmp.Or(shard, "all"))
	}
	return s.NewList(), err
}

func (s *shardedStorage) wantDeleted(t *testing.T, want string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.deleted, ","); got != want {
		t.Errorf("the storage deleted %q, want %q", got, want)
	}
}

func TestDeleteOfAShardThatStorageIgnoresIsRefused(t *testing.T) {
	failOnProbe := func(selector string) (string, error) {
		if selector == invalidShardSelector {
			return "", errors.New("the database is down")
		}
		return "", nil
	}
	for name, served := range map[string]*shardedStorage{
		"by both methods":                  {listShard: ignoreShard, deleteShard: ignoreShard},
		"like every other option":          {listShard: ignoreShard, deleteShard: ignoreShard, ignoresOptions: true},
		"only by DeleteCollection":         {listShard: parseShard, deleteShard: ignoreShard},
		"and the probe meets other errors": {listShard: failOnProbe, deleteShard: failOnProbe},
	} {
		t.Run(name, func(t *testing.T) {
			served.storage = gadgets()
			s := start(t, withLibrary, resources{"gadgets": served})
			for _, query := range []string{"?shardSelector=left", "?limit=5&shard%53elector=left&watch=true"} {
				s.do(http.MethodDelete, root+"gadgets"+query, "").want(t, http.StatusUnprocessableEntity, "every shard")
			}
			served.wantDeleted(t, "")
		})
	}
}

func TestOnlyDeletesOfAShardAreRefused(t *testing.T) {
	served := &shardedStorage{storage: gadgets(), listShard: ignoreShard, deleteShard: ignoreShard}
	control := start(t, stock, resources{"gadgets": served})
	control.do(http.MethodDelete, root+"gadgets?shardSelector=left", "").want(t, http.StatusOK, "")
	served.wantDeleted(t, "all")

	s := start(t, withLibrary, resources{"gadgets": served})
	s.get(root+"gadgets?shardSelector=left").want(t, http.StatusOK, "GadgetList")
	s.get(root+"gadgets?shardSelector=left&watch=true").want(t, http.StatusOK, "ADDED")
	s.do(http.MethodDelete, root+"gadgets?shardSelector=", "").want(t, http.StatusOK, "")
	served.wantDeleted(t, "all,all")
}

func TestDeleteOfAShardThatStorageReadsIsPassedOn(t *testing.T) {
	for name, reader := range map[string]shardReader{"400": parseShard, "500": parseShardAsV37} {
		t.Run(name, func(t *testing.T) {
			events := make(chan *auditinternal.Event, 10)
			withAudit := func(config *server.Config) {
				config.AuditPolicyRuleEvaluator = policy.NewFakePolicyRuleEvaluator(auditinternal.LevelMetadata,
					[]auditinternal.Stage{auditinternal.StageRequestReceived})
				config.AuditBackend = &auditfake.Backend{OnRequest: func(batch []*auditinternal.Event) {
					events <- batch[0].DeepCopy()
				}}
			}
			served := &shardedStorage{storage: gadgets(), listShard: reader, deleteShard: reader}
			s := start(t, withLibrary, resources{"gadgets": served}, withAudit)
			response := s.do(http.MethodDelete, root+"gadgets?shardSelector=left", `{"gracePeriodSeconds":0}`)
			if !hasShardOption() {
				response.want(t, http.StatusUnprocessableEntity, "every shard")
				return
			}
			response.want(t, http.StatusOK, "GadgetList")
			if status := (<-events).ResponseStatus; status.Code != http.StatusOK || status.Message != "" {
				t.Errorf("the audit event has the status %+v", status)
			}
			s.do(http.MethodDelete, root+"gadgets?shardSelector=left", `{"dryRun":["All"]}`).want(t, http.StatusOK, "")
			if response := s.do(http.MethodDelete, root+"gadgets?shardSelector=typo", ""); response.code < 400 ||
				strings.Contains(response.body, "every shard") {
				t.Errorf("an invalid selector did not get the storage's own error: %v", response)
			}
			served.wantDeleted(t, "left")
		})
	}
}

// shardOf uses reflection, because ListOptions has no ShardSelector before v0.36.
func shardOf(options *internalversion.ListOptions) string {
	if !hasShardOption() {
		return ""
	}
	return reflect.ValueOf(*options).FieldByName("ShardSelector").String()
}

func hasShardOption() bool {
	_, found := reflect.TypeFor[internalversion.ListOptions]().FieldByName("ShardSelector")
	return found
}
