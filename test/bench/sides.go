package main

import (
	"iter"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// sample is what one side measured in one repeat, by name.
type sample map[string]float64

// series is one side's samples.
type series []sample

func (s series) of(name string) []float64 {
	var values []float64
	for _, sample := range s {
		values = append(values, sample[name])
	}
	return values
}

// side measures once. Whatever it starts ends when it returns.
type side func(controlplane.T) sample

// interleave measures each side once a repeat. The order rotates, so that drift favours no side.
func interleave(t controlplane.T, repeats int, sides ...side) []series {
	all := make([]series, len(sides))
	for repeat := range repeats {
		for turn := range sides {
			i := (repeat + turn) % len(sides)
			must(t, controlplane.Run(t.Context(), func(t controlplane.T) { all[i] = append(all[i], sides[i](t)) }))
		}
	}
	return all
}

// against measures our server and another program in the same seconds, each on a new etcd. Only one of the two
// measurements runs at a time, and they switch at each call of a client's yield.
//
// A shared machine's speed drifts by a quarter within seconds, which would hide a difference of a few percent.
func (b *bench) against(t controlplane.T, program string, measure func(controlplane.T, store, *client) sample) (ours, theirs series) {
	all := inTurns(t, b.repeats, []contender{b.on(controlplane.Skewsafe), b.on(program)}, measure)
	return all[0], all[1]
}

// on returns a contender on the newest host.
func (b *bench) on(program string, flags ...string) contender {
	return contender{b.newest, program, flags}
}

// inTurns is against for any two contenders.
func inTurns(t controlplane.T, repeats int, pair []contender, measure func(controlplane.T, store, *client) sample) []series {
	all := make([]series, 2)
	for repeat := range repeats {
		must(t, controlplane.Run(t.Context(), func(t controlplane.T) {
			var resumes []func() (struct{}, bool)
			for _, i := range []int{repeat % 2, 1 - repeat%2} {
				s := newStore(t, pair[i].host)
				c := s.serve(t, pair[i].program, pair[i].flags...)
				resume, _ := iter.Pull(func(yield func(struct{}) bool) {
					c.yield = func() { yield(struct{}{}) }
					all[i] = append(all[i], measure(t, s, c))
				})
				resumes = append(resumes, resume)
			}
			for first, second := true, true; first || second; {
				_, first = resumes[0]()
				_, second = resumes[1]()
			}
		}))
	}
	return all
}
