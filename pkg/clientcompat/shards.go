package clientcompat

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/responsewriter"
)

const (
	shardParameter       = "shardSelector"
	invalidShardSelector = "(not a shard selector"
)

var errShardIgnored = apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "",
	field.ErrorList{field.Forbidden(field.NewPath(shardParameter),
		"this resource's storage is not known to support it, and could delete every shard: "+
			"delete the objects by name, or with a labelSelector")})

// withShardsChecked refuses to delete one shard of a collection unless the storage reads the shardSelector.
// k8s.io/apiserver ignores that option while its feature gate ShardedListAndWatch is off, and most hand-written storage
// always does. Either would delete the whole collection.
func withShardsChecked(next http.Handler, serializer runtime.NegotiatedSerializer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, ok := request.RequestInfoFrom(r.Context())
		if ok && info.Verb == "deletecollection" && r.URL.Query().Get(shardParameter) != "" {
			if err := checkShardSupport(next, r, *info); err != nil {
				version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
				responsewriters.ErrorNegotiated(err, serializer, version, w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// checkShardSupport returns nil if both List and DeleteCollection reject an invalid shardSelector and accept the
// client's. List comes first, so that no delete reaches storage that knows nothing of shards: it might also ignore the
// probe's labelSelector and dryRun. The result is not cached, because it can depend on a backend of the storage.
func checkShardSupport(api http.Handler, r *http.Request, info request.RequestInfo) error {
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		if !isShardError(sendShardProbe(api, r, info, method, invalidShardSelector)) {
			return errShardIgnored
		}
		code, body := sendShardProbe(api, r, info, method, r.URL.Query().Get(shardParameter))
		if code >= http.StatusMultipleChoices {
			failure := &apierrors.StatusError{}
			if json.Unmarshal(body, &failure.ErrStatus) != nil || failure.ErrStatus.Code == 0 {
				return errShardIgnored
			}
			return failure
		}
	}
	return nil
}

// isShardError reports whether a response rejects the selector. Any other failure is no evidence of support.
func isShardError(code int, body []byte) bool {
	switch code {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return true
	case http.StatusInternalServerError: // Up to v0.37, the generic registry does not classify this error.
		return bytes.Contains(body, []byte("shard"))
	}
	return false
}

// sendShardProbe repeats r with another method and shardSelector, as the same user. It selects no object.
func sendShardProbe(
	api http.Handler, r *http.Request, info request.RequestInfo, method, shardSelector string,
) (code int, body []byte) {
	query := r.URL.Query()
	query.Del("watch")
	query.Set(shardParameter, shardSelector)
	query.Set("labelSelector", selectsNothing)
	query.Set("dryRun", metav1.DryRunAll)
	if method == http.MethodGet {
		info.Verb = "list"
	}
	probe := r.Clone(request.WithRequestInfo(withoutAudit{r.Context()}, &info))
	probe.Method, probe.URL.RawQuery = method, query.Encode()
	probe.Body, probe.ContentLength = http.NoBody, 0
	probe.Header.Set("Accept", runtime.ContentTypeJSON)
	probe.Header.Del("Accept-Encoding")
	response := responsewriter.NewInMemoryResponseWriter()
	api.ServeHTTP(response, probe)
	return response.RespCode(), response.Data()
}

// withoutAudit keeps the response to a probe out of the audit event of the client's request.
type withoutAudit struct{ context.Context }

func (c withoutAudit) Value(key any) any {
	value := c.Context.Value(key)
	if _, isAudit := value.(*audit.AuditContext); isAudit {
		return nil
	}
	return value
}
