package apiclient

import (
	"context"
	"encoding/json"
	"io"

	"k8s.io/apimachinery/pkg/watch"
)

// An Event is one event of a watch.
type Event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// A Watch is an open stream of JSON events.
type Watch struct {
	ctx     context.Context
	body    io.Closer
	decoder *json.Decoder
}

// Watch opens a watch. It returns nil unless the Response is OK, and the caller must otherwise call Close.
// Limits.Timeout bounds only the wait for the response's header.
func (c *Client) Watch(ctx context.Context, r Request) (*Watch, Response) {
	response, body := c.sendWithRetries(ctx, r, true)
	if body == nil {
		return nil, response
	}
	return &Watch{ctx: ctx, body: body, decoder: json.NewDecoder(body)}, response
}

// Next waits for an event. The error is io.EOF if the server has ended the watch, and ErrOutOfTime or ErrTooLarge if
// the Client has.
func (w *Watch) Next() (Event, error) {
	var event Event
	switch err := w.decoder.Decode(&event); {
	case err == nil:
		return event, nil
	case w.ctx.Err() != nil:
		return Event{}, ErrOutOfTime
	case isTooLarge(err):
		return Event{}, ErrTooLarge
	default:
		return Event{}, err
	}
}

// Close ends the watch, and makes a concurrent Next return an error. It may be called more than once.
func (w *Watch) Close() { _ = w.body.Close() }
