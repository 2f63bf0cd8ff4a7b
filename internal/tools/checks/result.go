// Package checks exercises an aggregated apiserver through its host, with the requests of its real clients: kubectl,
// informers, the garbage collector, and the namespace and quota controllers. The doctor and skewcheck share it.
//
// Every request is a read or a dry run. A check passes, fails with a cause and a fix, or says why it was not made.
package checks

import (
	"errors"
	"fmt"
	"slices"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// The names of the checks.
const (
	Request     = "request"
	Connections = "connections"
	Discovery   = "discovery"
	OpenAPI     = "openapi"
	User        = "user"
	List        = "list"
	Watch       = "watch"
	WatchList   = "watchlist"
	Write       = "write"
	Apply       = "apply"
	Controllers = "controllers"
	Namespaces  = "namespaces"
	Readiness   = "readiness"
)

// Each reason has an entry in docs/troubleshooting.md.
const (
	AdmissionNotReady        result.Reason = "AdmissionNotReady"
	ApplyFailed              result.Reason = "ApplyFailed"
	BadDiscovery             result.Reason = "BadDiscovery"
	BrokenOpenAPI            result.Reason = "BrokenOpenAPI"
	Certificate              result.Reason = "Certificate"
	ClusterOpenAPI           result.Reason = "ClusterOpenAPI"
	ConnectionRefused        result.Reason = "ConnectionRefused"
	CredentialsRejected      result.Reason = "CredentialsRejected"
	Forbidden                result.Reason = "Forbidden"
	HostUnreachable          result.Reason = "HostUnreachable"
	ListFailed               result.Reason = "ListFailed"
	MetadataFailed           result.Reason = "MetadataFailed"
	NamespaceDeletionBlocked result.Reason = "NamespaceDeletionBlocked"
	NoAuthDelegator          result.Reason = "NoAuthDelegator"
	NoEndpoints              result.Reason = "NoEndpoints"
	NoOpenAPI                result.Reason = "NoOpenAPI"
	NoResources              result.Reason = "NoResources"
	NoRoute                  result.Reason = "NoRoute"
	NoService                result.Reason = "NoService"
	NoTunnel                 result.Reason = "NoTunnel"
	NotPermitted             result.Reason = "NotPermitted"
	NotReady                 result.Reason = "NotReady"
	NotServed                result.Reason = "NotServed"
	OwnerLookupFailed        result.Reason = "OwnerLookupFailed"
	ParametersUnreadable     result.Reason = "ParametersUnreadable"
	RemovedInUpgrade         result.Reason = "RemovedInUpgrade"
	RequestFailed            result.Reason = "RequestFailed"
	StaleDiscovery           result.Reason = "StaleDiscovery"
	StorageFull              result.Reason = "StorageFull"
	Throttled                result.Reason = "Throttled"
	Timeout                  result.Reason = "Timeout"
	Unauthorized             result.Reason = "Unauthorized"
	UsersRefused             result.Reason = "UsersRefused"
	VersionNotServed         result.Reason = "VersionNotServed"
	WatchEnds                result.Reason = "WatchEnds"
	WatchFailed              result.Reason = "WatchFailed"
	WatchListHangs           result.Reason = "WatchListHangs"
	WebhookFailed            result.Reason = "WebhookFailed"
	WriteFailed              result.Reason = "WriteFailed"
	WriteRefused             result.Reason = "WriteRefused"
)

// MeansDisconnected reports whether all of the server's requests to the host fail, which explains why its informers
// wait.
func MeansDisconnected(r result.Reason) bool { return r == HostUnreachable || r == CredentialsRejected }

// IsOnHostPath reports whether requests fail between the host and the server, whatever they ask for.
func IsOnHostPath(r result.Reason) bool {
	return slices.ContainsFunc(pathCauses, func(c cause) bool { return c.reason == r })
}

// notChecked formats as fmt.Errorf does. The result is incomplete if %w wraps an error that is due to a time limit.
func notChecked(format string, args ...any) result.Result {
	cause := fmt.Errorf(format, args...)
	if errors.Is(cause, apiclient.ErrOutOfTime) {
		return result.Abandon(cause.Error())
	}
	return result.Skip(cause.Error())
}

// named gives results the name of their check.
func named(check string, results ...result.Result) []result.Result {
	for i := range results {
		results[i].Check = check
	}
	return results
}
