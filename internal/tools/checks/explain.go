package checks

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// explainAnyRequest recognizes the failures that have the same meaning for every request.
func explainAnyRequest(response apiclient.Response) (result.Result, bool) {
	text := response.Message()
	switch {
	case response.Abandoned():
		return notChecked("%w", response.AsError()), true
	case failedOnHostPath(response):
		return explainPath(response.String()), true
	case wasNotForwarded(response):
		return unplaced(response.String()), true
	case strings.Contains(text, "database space exceeded"):
		return result.Fail(StorageFull, "the server's etcd is over its space quota: "+response.String(),
			"Delete objects, or raise etcd's --quota-backend-bytes. Then compact and defragment etcd, and disarm its "+
				"NOSPACE alarm."), true
	case response.Code == http.StatusTooManyRequests && !strings.Contains(text, "initializing"):
		finding := result.Warn(Throttled, response.String(),
			"Its retries were throttled too. Find the client that causes the load, or raise the server's limits.")
		finding.TimedOut = true
		return finding, true
	}
	return explainReview(response)
}

// denial matches the refusal of an authorizer. The text may be quoted in a log line.
var denial = regexp.MustCompile(
	`cannot (\w+) resource \\?"([^"\\]+)\\?" in API group \\?"([^"\\]*)\\?"( at the cluster)?`)

// deniedToServer reports whether the server passes on the host's refusal of one of its own requests.
func (r *resource) deniedToServer(response apiclient.Response) bool {
	match := denial.FindStringSubmatch(response.Message())
	return match != nil && match[3] != r.Group
}

// undecryptable matches the errors of k8s.io/apiserver's encryption providers. It must be tried before undecodable.
var undecryptable = regexp.MustCompile(
	`not transformable|unable to transform key|tried to read encrypted data|no matching (prefix|key)`)

var undecodable = regexp.MustCompile(
	`no kind "|StorageReadError|corrupt|undecodable|cannot unmarshal|unable to transform`)

// explain judges a failed request for a resource. The consequence says what the failure means to users.
func (r *resource) explain(response apiclient.Response, reason result.Reason, consequence string) result.Result {
	if finding, ok := explainAnyRequest(response); ok {
		return finding
	}
	fix := "Read the server's log at the time of this request."
	switch text := response.Message(); {
	case r.deniedToServer(response):
		fix = "kube-apiserver forbids a request that the server makes. Grant it to the user named in the message."
	case response.Code == http.StatusForbidden:
		return notChecked("%w", response.AsError())
	case response.TimedOut():
		fix = "The server answers discovery, so its port is open. Check what it is waiting for, such as its etcd."
	case undecryptable.MatchString(text), undecryptable.Match(response.Body):
		fix = "The server cannot decrypt a stored object. Restore its key to the server's " +
			"--encryption-provider-config, or its KMS plugin. The object is intact, so do not delete it."
	case undecodable.MatchString(text):
		fix = "The server cannot decode a stored object. Run a release that can, or remove the object from etcd."
	case strings.Contains(text, "initializing"):
		fix = "The server cannot fill its watch cache. Its log gives the cause, such as etcd or an undecodable object."
	case strings.Contains(text, "protobuf"):
		fix = ProtobufFix
	}
	finding := result.Fail(reason, strings.TrimSuffix(response.String(), ".")+". "+consequence, fix)
	finding.TimedOut = response.TimedOut()
	return finding
}
