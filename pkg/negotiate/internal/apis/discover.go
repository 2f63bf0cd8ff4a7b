package apis

import (
	"fmt"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// MaxAnswer is the size limit of one response from kube-apiserver: a discovery document, a page of a list, or a watch
// event.
const MaxAnswer = 64 << 20

// ErrTooLarge reports a response that exceeds MaxAnswer.
var ErrTooLarge = fmt.Errorf("kube-apiserver's response is larger than %d MiB", MaxAnswer>>20)

// Decode reads a JSON answer into out and closes it. Any status but 200 becomes a StatusError with that code.
func Decode[T any](resp *http.Response, out *T) error {
	if resp.StatusCode != http.StatusOK {
		return Refusal(resp)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, MaxAnswer+1))
	if err != nil {
		return err
	}
	if len(body) > MaxAnswer {
		return ErrTooLarge
	}
	return json.Unmarshal(body, out)
}

// Refusal turns an unsuccessful response into an error, and closes it.
func Refusal(resp *http.Response) *apierrors.StatusError {
	defer func() { _ = resp.Body.Close() }()
	var status metav1.Status
	body, err := io.ReadAll(io.LimitReader(resp.Body, 8<<10))
	if err != nil || json.Unmarshal(body, &status) != nil || status.Message == "" {
		message := fmt.Sprintf("kube-apiserver answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
		status = metav1.Status{Message: message}
	}
	if resp.StatusCode == http.StatusUnauthorized {
		status.Message = "kube-apiserver rejects the server's credentials (401 Unauthorized): " +
			"check that its ServiceAccount exists, and restart the pod to get a new token"
	}
	if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}
	}
	status.Status = metav1.StatusFailure
	status.Code = int32(resp.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}
