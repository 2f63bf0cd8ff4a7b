package shape

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

// Opening every container and writing it again must give the same value as encoding/json reads.
func FuzzOpen(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` [ ] `, `"a,b"`, `{"a":1,"a":2}`, `{"":[1,{"b:,":"]\\"},null]}`, "{ \"\\u003c\\\"\" :\n[ true , -1e3 ] }\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		rewritten := reopen(data) // Invalid input must not panic either.
		if !json.Valid(data) || !utf8.Valid(data) {
			return
		}
		if want, got := decode(t, data), decode(t, rewritten); !reflect.DeepEqual(want, got) {
			t.Errorf("%s became %s", data, rewritten)
		}
	})
}

func reopen(data []byte) []byte {
	c, ok := open(data)
	if !ok {
		return data
	}
	for i, m := range c.members {
		c.members[i].value = reopen(m.value)
	}
	return c.bytes()
}

func decode(t *testing.T, data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return value
}
