package apiclient

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// A Request has the method GET and uses JSON, unless it says otherwise.
type Request struct {
	Method      string
	Path        string
	Query       url.Values
	Accept      string
	ContentType string
	Body        []byte
	// Upgrade asks for a WebSocket.
	Upgrade bool
	// MaxResponseBytes replaces the Client's limit.
	MaxResponseBytes int64
	// Note is added to the description of the request, such as to say what its body holds.
	Note string
}

func (r Request) String() string {
	text := cmp.Or(r.Method, http.MethodGet) + " " + r.Path
	if query, _ := url.QueryUnescape(r.Query.Encode()); query != "" {
		text += "?" + query
	}
	if r.Note != "" {
		text += " (" + r.Note + ")"
	}
	return text
}

// A Response is what a server sent for a Request, or the reason why there is nothing.
type Response struct {
	Request Request
	// SentAt is when the last attempt began, after any wait for the Client's limits.
	SentAt time.Time
	// Code is zero if there was no response.
	Code int
	Body []byte
	// Err is set if the response is missing, incomplete or unusable.
	Err error
}

// OK reports whether the request succeeded.
func (r Response) OK() bool {
	return r.Err == nil && r.Code >= http.StatusOK && r.Code < http.StatusMultipleChoices
}

// Status decodes the body as a Status in any encoding. Any other body becomes its message.
func (r Response) Status() *metav1.Status {
	decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), r.Body)
	if status, ok := decoded.(*metav1.Status); ok {
		return status
	}
	return &metav1.Status{Message: strings.TrimSpace(string(r.Body))}
}

// Message returns the text of Err, or else the message of Status.
func (r Response) Message() string {
	if r.Err != nil {
		return r.Err.Error()
	}
	return r.Status().Message
}

// AsError describes a failed request, such as "GET /apis/example.com/v1: 503 service unavailable". It wraps Err.
func (r Response) AsError() error {
	if r.Err != nil {
		return fmt.Errorf("%s: %w", r.Request, r.Err)
	}
	return errors.New(strings.TrimSpace(fmt.Sprintf("%s: %d %.600s", r.Request, r.Code, r.Message())))
}

func (r Response) String() string { return r.AsError().Error() }

// Abandoned reports whether the Client gave up because of its own limits, which says nothing about the server.
func (r Response) Abandoned() bool {
	return errors.Is(r.Err, ErrOutOfTime) || errors.Is(r.Err, ErrTooLarge)
}

// TimedOut reports whether the Client or a server gave up waiting.
func (r Response) TimedOut() bool {
	return errors.Is(r.Err, ErrTimeout) || r.Code == http.StatusGatewayTimeout
}
