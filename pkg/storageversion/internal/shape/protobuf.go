package shape

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// mapValue is the number of the value in the message that protobuf makes of each entry of a map.
const mapValue = "2"

// Numbers are the protobuf field numbers that lead from a message to a field in it. They are nil if they are not known.
type Numbers []protowire.Number

// NumbersOf returns the numbers of a path that the Go type has lost, and that had the type t. ok is false if the type
// has lost the path's parent too.
func (n *Node) NumbersOf(path string, t Type) (numbers Numbers, ok bool) {
	var steps []string
	var recursive bool
	n.visit(func(node *Node) {
		ok = ok || (node.fields != nil && node.Path == parentOf(path))
		recursive = recursive || (node.repeats != nil && below(path, node.repeats.Path))
		if !below(path, node.Path) {
			return
		}
		if node.storedAs != (Type{}) {
			steps = append(steps, node.storedAs.Number)
		}
		if node.element != nil && !node.isList {
			steps = append(steps, mapValue)
		}
	})
	for step := range strings.SplitSeq(strings.Join(append(steps, t.Number), "."), ".") {
		number, err := strconv.ParseInt(step, 10, 32)
		if err != nil || recursive {
			return nil, ok
		}
		numbers = append(numbers, protowire.Number(number))
	}
	return numbers, ok
}

// MayBeIn reports whether a message has the field. It returns true if it cannot tell.
func (n Numbers) MayBeIn(message []byte) bool {
	if len(n) == 0 {
		return true
	}
	for len(message) > 0 {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return true
		}
		if number == n[0] {
			_, _, tagLength := protowire.ConsumeTag(message)
			inner, _ := protowire.ConsumeBytes(message[tagLength:])
			if n[1:].MayBeIn(inner) {
				return true
			}
		}
		message = message[length:]
	}
	return false
}
