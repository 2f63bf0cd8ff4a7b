package apiserver_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apiserver"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
)

// A connection is one HTTP/1.1 connection, as in kube-apiserver's pool.
type connection struct {
	t *testing.T
	*tls.Conn
	responses *bufio.Reader
}

func dial(client versioned.Interface) (*tls.Conn, error) {
	return tls.Dial("tcp", client.Discovery().RESTClient().Get().URL().Host, &tls.Config{InsecureSkipVerify: true})
}

func connect(t *testing.T, client versioned.Interface) connection {
	t.Helper()
	conn, err := dial(client)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return connection{t: t, Conn: conn, responses: bufio.NewReader(conn)}
}

func (c connection) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	check(c.t, err)
}

// create sends the headers of a create, and returns the body that remains to be sent.
func (c connection) create(name, className, headers string) string {
	c.t.Helper()
	body := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"className":%q,"template":{"image":"i"}}}`, name, className)
	c.send(fmt.Sprintf("POST /apis/%s/namespaces/default/workerpools HTTP/1.1\r\nHost: server\r\n%s"+
		"Content-Length: %d\r\n\r\n", v1.SchemeGroupVersion, headers, len(body)))
	return body
}

func (c connection) want(code int) *http.Response {
	c.t.Helper()
	response, err := http.ReadResponse(c.responses, nil)
	check(c.t, err)
	body, err := io.ReadAll(response.Body)
	check(c.t, err)
	if response.StatusCode != code {
		c.t.Fatalf("got %d %s, want %d", response.StatusCode, body, code)
	}
	return response
}

func TestShutdownAnswersEveryIdleConnection(t *testing.T) {
	dir := t.TempDir()
	client, stop := startServer(t, dir)
	unused := connect(t, client)
	used := connect(t, client)
	used.send(used.create("before", "", ""))
	used.want(http.StatusCreated)

	var stopping sync.WaitGroup
	stopping.Go(stop)
	for _, c := range []connection{unused, used} {
		if c.want(http.StatusTooManyRequests).Header.Get("Retry-After") == "" {
			t.Error("clients would not retry")
		}
		// A request that crosses the 429 must not be processed, because its client will repeat it.
		_, _ = fmt.Fprintf(c, "DELETE /apis/%s/namespaces/default/workerpools/before HTTP/1.1\r\nHost: server\r\n\r\n",
			v1.SchemeGroupVersion)
		if rest, _ := io.ReadAll(c.responses); len(rest) > 0 {
			t.Errorf("a second response: %s", rest)
		}
	}
	stopping.Wait()

	client, _ = startServer(t, dir)
	_, err := client.SkewsafeV1().WorkerPools("default").Get(t.Context(), "before", metav1.GetOptions{})
	check(t, err)
}

func TestCreateInFlightOutlivesTheListener(t *testing.T) {
	client, stop := startServer(t, t.TempDir(), "--disable-http2-serving",
		"--min-compatibility-version=skewsafe="+apiserver.BinaryRelease)
	eventually(t.Context(), t, func(ctx context.Context) error {
		_, err := client.SkewsafeV1().WorkerClasses().Create(ctx, newClass("small", nil), metav1.CreateOptions{})
		return err
	})
	c := connect(t, client)
	body := c.create("p", "small", "Expect: 100-continue\r\n")
	c.want(http.StatusContinue) // The handler is running.

	go stop()
	eventually(t.Context(), t, func(context.Context) error {
		conn, err := dial(client)
		if err != nil {
			return nil
		}
		return fmt.Errorf("the server still listens: %w", conn.Close())
	})
	c.send(body)
	c.want(http.StatusCreated)
}
