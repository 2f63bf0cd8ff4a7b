package shape

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
)

type limits struct {
	Max int `json:"max,omitempty"`
}

// Optional is exported, because encoding/json cannot allocate an unexported struct that is embedded by pointer.
type Optional struct {
	Promoted limits `json:"promoted"`
}

// marked records that it was decoded.
type marked struct{ Decoded bool }

func (m *marked) UnmarshalJSON([]byte) error {
	m.Decoded = true
	return nil
}

type holder struct {
	Value   limits            `json:"value"`
	Pointer *limits           `json:"pointer"`
	Map     map[string]string `json:"map"`
	Custom  marked            `json:"custom"`
	Items   []holder          `json:"items"`
	*Optional
}

func TestRemoveEmptyNeverChangesWhatIsDecoded(t *testing.T) {
	tree := TreeOf(reflect.TypeFor[holder]())
	for _, test := range []struct{ data, wantFound string }{
		{`{"value":{}}`, "[value]"},
		{`{"value":{"max":1},"items":[{"value":{}}]}`, "[value]"},
		{`{"value":{"max":1}}`, "[]"},
		{`{"pointer":{}}`, "[]"},
		{`{"map":{}}`, "[]"},
		{`{"custom":{}}`, "[]"},
		{`{"promoted":{}}`, "[]"},
		{`{"unknown":{}}`, "[]"},
	} {
		rest, found := tree.RemoveEmpty([]byte(test.data), "value", "pointer", "map", "custom", "promoted", "unknown")
		if fmt.Sprint(found) != test.wantFound {
			t.Errorf("%s: removed %s, want %s", test.data, found, test.wantFound)
		}
		var want, got holder
		if err := json.Unmarshal([]byte(test.data), &want); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(rest, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s became %s, which decodes differently (%v)", test.data, rest, err)
		}
	}
}
