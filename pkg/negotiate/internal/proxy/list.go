package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

const (
	// firstPageSize lets a page of the largest objects arrive within listTimeout. Each page that takes less than
	// fastPage quadruples the size, because kube-apiserver counts all the remaining objects for each.
	firstPageSize = 200
	maxPageSize   = 100_000
	fastPage      = 3 * time.Second
	// listTimeout bounds one page of a list, as kube-apiserver's own default does.
	listTimeout = time.Minute
)

// list is a list, or a page of one.
type list struct {
	metav1.ListMeta
	items []Object
}

// encode returns the list as it is sent to a client.
func (l *list) encode(api apis.API) *metav1.List {
	wire := &metav1.List{ListMeta: l.ListMeta, Items: make([]runtime.RawExtension, len(l.items))}
	wire.SetGroupVersionKind(api.GroupVersion(api.Versions[0]).WithKind(api.Kind + "List"))
	for i, item := range l.items {
		wire.Items[i].Raw = item.JSON
	}
	return wire
}

// list sends no resourceVersion, so that a kube-apiserver whose watch cache lags cannot return an older state.
func (s *source) list(ctx context.Context, version string) (*list, error) {
	whole := &list{}
	if s.beginList != nil {
		s.beginList(ctx)
	}
	query := url.Values{}
	for pageSize := firstPageSize; ; {
		query.Set("limit", strconv.Itoa(pageSize))
		start := time.Now()
		page, err := s.page(ctx, version, query)
		if err != nil {
			return nil, err
		}
		whole.items = append(whole.items, page.items...)
		switch page.Continue {
		case "":
			whole.ResourceVersion = page.ResourceVersion
			return whole, nil
		case query.Get("continue"):
			return nil, fmt.Errorf("%w: the list repeats a page", errMalformed)
		}
		query.Set("continue", page.Continue)
		if time.Since(start) < fastPage {
			pageSize = min(4*pageSize, maxPageSize)
		}
	}
}

func (s *source) page(ctx context.Context, version string, query url.Values) (*list, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	resp, err := s.get(ctx, version, query)
	if err != nil {
		return nil, err
	}
	return decodeList(s.reader.API().API, version, resp, s.decodeItem)
}

type itemDecoder func(api apis.API, version string, raw []byte) (Object, error)

// decodeList reads a page one item at a time, so that only the size of an item is limited. It checks the kind and the
// resourceVersion, because client-go would decode any JSON object as an empty list, which would drop every policy.
func decodeList(api apis.API, version string, resp *http.Response, decodeItem itemDecoder) (*list, error) {
	if resp.StatusCode != http.StatusOK {
		return nil, apis.Refusal(resp)
	}
	defer func() { _ = resp.Body.Close() }()
	page := &list{}
	rest, err := cutItems(resp.Body, func(raw []byte) error {
		item, err := decodeItem(api, version, raw)
		if errors.Is(err, errFiltered) {
			return nil
		}
		page.items = append(page.items, item)
		return err
	})
	if err != nil {
		return nil, err
	}
	var empty struct {
		Kind     string          `json:"kind"`
		Metadata metav1.ListMeta `json:"metadata"`
		// Items is nil from 1.30, among others, when there are no policies.
		Items []struct{} `json:"items"`
	}
	if err := utiljson.Unmarshal(rest, &empty); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	page.ListMeta = empty.Metadata
	// A custom resource, such as a policy's parameter, may have any listKind.
	builtin := api.Convert != nil || empty.Items == nil
	wrongKind := empty.Kind == "Status" || builtin && empty.Kind != api.Kind+"List"
	if wrongKind || page.ResourceVersion == "" || len(empty.Items) > 0 {
		return nil, fmt.Errorf("%w: it is not a %sList", errMalformed, api.Kind)
	}
	return page, nil
}

var endsInItems = regexp.MustCompile(`"items"\s*:\s*\[$`)

// cutItems passes each item of a JSON list to visit, and returns the list without them. Only an item and the rest are
// limited in size. It validates neither, and reuses an item's memory.
//
// After kube-apiserver restarts, nearly every item is unchanged and is only hashed. json.Decoder would scan each one
// twice, which makes that list several times as costly.
func cutItems(list io.Reader, visit func(item []byte) error) (rest []byte, err error) {
	var position nesting
	var inItems bool
	var item []byte
	for chunk := make([]byte, 32<<10); ; {
		n, readErr := list.Read(chunk)
		for _, c := range chunk[:n] {
			punctuation := position.advance(c)
			switch {
			case !inItems:
				rest = append(rest, c)
				inItems = punctuation && c == '[' && position.depth == 2 && endsInItems.Match(rest)
			case punctuation && (position.depth == 1 || position.depth == 2 && c == ','):
				if item = bytes.TrimSpace(item); len(item) > 0 || c == ',' {
					if err := visit(item); err != nil {
						return nil, err
					}
				}
				item = item[:0]
				if inItems = c == ','; !inItems {
					rest = append(rest, c)
				}
			default:
				item = append(item, c)
			}
		}
		switch {
		case max(len(item), len(rest)) > apis.MaxAnswer:
			return nil, apis.ErrTooLarge
		case errors.Is(readErr, io.EOF):
			return rest, nil
		case readErr != nil:
			return nil, readErr
		}
	}
}

// nesting is a position in JSON text.
type nesting struct {
	depth             int
	inString, escaped bool
}

// advance moves past a byte, and reports whether it is outside every string.
func (n *nesting) advance(c byte) bool {
	if n.inString {
		n.inString = n.escaped || c != '"'
		n.escaped = !n.escaped && c == '\\'
		return false
	}
	switch c {
	case '"':
		n.inString = true
	case '{', '[':
		n.depth++
	case '}', ']':
		n.depth--
	}
	return !n.inString
}
