package main

import (
	"bytes"
	"context"
	"net/http"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// kept measures writes of objects that hold a field which the running release has removed, before that release is
// finalized. Stock wiring drops the field.
func (b *bench) kept(t controlplane.T) []result {
	pair := []contender{
		b.on(controlplane.GardenThird, "--storage-version-publishing=off", "--min-compatibility-version=garden=1.1"),
		b.on(controlplane.GardenThird, "--stock"),
	}
	all := inTurns(t, 3*b.repeats, pair, func(t controlplane.T, s store, c *client) sample {
		c.create(t, "warm-", b.size.writes/10)
		c.create(t, "pool-", b.size.writes)
		measured := sample{}
		measured["Update"] = c.update(t, "pool-", s.addRemovedField(t, c, b.size.writes)).perSecond
		s.addRemovedField(t, c, b.size.writes)
		measured["Apply"] = c.apply(t, clients, b.size.writes, "applied").perSecond
		if bytes.Contains(s.Value(t, plantKey(0)), []byte(removedField)) {
			measured["kept"] = 1
		}
		return measured
	})
	if ours, stock := median(all[0].of("kept")), median(all[1].of("kept")); ours != 1 || stock != 0 {
		t.Fatalf("only our server must keep the field: ours %v, stock %v", ours, stock)
	}
	var results []result
	for _, verb := range []string{"Update", "Apply"} {
		what := verb + ", a removed field kept"
		results = append(results, result{what, "/s", stockWiring, atLeast(0.90), all[0].of(verb), all[1].of(verb)})
	}
	return results
}

const removedField = `"pot":"clay"`

func plantKey(i int) string { return "/registry/garden/core.garden.example.com/plants/" + poolName(i) }

// addRemovedField stores the first n objects as the previous release would have, and returns them as c serves them.
func (s store) addRemovedField(t controlplane.T, c *client, n int) [][]byte {
	objects := make([][]byte, n)
	inParallel(t, clients, n, func(ctx context.Context, i int) error {
		stored, err := s.Client.Get(ctx, plantKey(i))
		if err != nil {
			return err
		}
		if value := stored.Kvs[0].Value; !bytes.Contains(value, []byte(removedField)) {
			value = bytes.Replace(value, []byte(`"spec":{`), []byte(`"spec":{`+removedField+`,`), 1)
			if _, err := s.Client.Put(ctx, plantKey(i), string(value)); err != nil {
				return err
			}
		}
		objects[i], err = c.do(ctx, http.MethodGet, c.path+"/"+poolName(i), nil)
		return err
	})
	return objects
}
