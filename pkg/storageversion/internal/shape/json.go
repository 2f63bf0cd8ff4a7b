package shape

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
)

// container is a JSON object or list whose values are still encoded. It keeps their order, so that an object with a
// field removed has the very bytes that a release without the field would store.
type container struct {
	isList  bool
	members []member
	// indexByName is optional. With it, a lookup takes constant time, and only set may add a member.
	indexByName map[string]int
}

type member struct {
	// name is the index in a list.
	name string
	// key is the name as JSON. It is nil in a list.
	key, value json.RawMessage
}

// open returns false if data, which must be valid JSON, is neither an object nor a list. It is on the path of every
// write while a field is gated, and json.Decoder would double the cost of that.
func open(data []byte) (container, bool) {
	data = bytes.TrimSpace(data)
	if len(data) < 2 || (data[0] != '{' && data[0] != '[') {
		return container{}, false
	}
	c := container{isList: data[0] == '['}
	for rest := bytes.TrimSpace(data[1 : len(data)-1]); len(rest) > 0; {
		var m member
		if c.isList {
			m.name = strconv.Itoa(len(c.members))
		} else {
			m.key, rest = cutValue(rest)
			m.name = unquote(m.key)
		}
		m.value, rest = cutValue(rest)
		c.members = append(c.members, m)
	}
	return c, true
}

// cutValue splits data at its first comma or colon that is outside all strings, objects and lists.
func cutValue(data []byte) (value, rest []byte) {
	depth := 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case depth == 0 && (c == ',' || c == ':'):
			return bytes.TrimSpace(data[:i]), data[i+1:]
		}
	}
	return bytes.TrimSpace(data), nil
}

// unquote returns the text of a JSON string. It returns any other value as it is.
func unquote(key []byte) string {
	if !bytes.ContainsRune(key, '\\') || key[0] != '"' {
		return string(bytes.Trim(key, `"`))
	}
	var name string
	_ = json.Unmarshal(key, &name) // It is valid.
	return name
}

// get returns nil if there is no such member.
func (c container) get(name string) json.RawMessage {
	if i := c.index(name); i >= 0 {
		return c.members[i].value
	}
	return nil
}

func (c container) index(name string) int {
	if c.indexByName == nil {
		return slices.IndexFunc(c.members, func(m member) bool { return m.name == name })
	}
	if i, found := c.indexByName[name]; found {
		return i
	}
	return -1
}

// buildIndex prepares c for a lookup of each member, which would otherwise take quadratic time.
func (c *container) buildIndex() {
	c.indexByName = make(map[string]int, len(c.members))
	for i, m := range slices.Backward(c.members) {
		c.indexByName[m.name] = i
	}
}

func (c *container) set(name string, value []byte) {
	if i := c.index(name); i >= 0 {
		c.members[i].value = value
		return
	}
	if c.indexByName != nil {
		c.indexByName[name] = len(c.members)
	}
	c.members = append(c.members, member{name: name, key: quote(name), value: value})
}

func (c container) bytes() []byte {
	size := len("{}\n")
	for _, m := range c.members {
		size += len(m.key) + len(m.value) + len(":,")
	}
	out := bytes.NewBuffer(make([]byte, 0, size))
	brackets := "{}"
	if c.isList {
		brackets = "[]"
	}
	out.WriteByte(brackets[0])
	for i, m := range c.members {
		if i > 0 {
			out.WriteByte(',')
		}
		if !c.isList {
			out.Write(m.key)
			out.WriteByte(':')
		}
		out.Write(m.value)
	}
	out.WriteByte(brackets[1])
	return out.Bytes()
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return quoted
}

// WithoutManagedFields returns an object without what is often its largest part.
func WithoutManagedFields(data []byte) []byte {
	object, _ := open(data)
	metadata, _ := open(object.get("metadata"))
	i := metadata.index("managedFields")
	if i < 0 {
		return data
	}
	metadata.members = slices.Delete(metadata.members, i, i+1)
	object.set("metadata", metadata.bytes())
	return append(object.bytes(), '\n')
}

// RepeatsKind reports whether an object has more than one apiVersion or kind.
func RepeatsKind(data []byte) bool {
	object, _ := open(data)
	return len(slices.DeleteFunc(object.members, func(m member) bool {
		return m.name != "apiVersion" && m.name != "kind"
	})) > 2
}

func isNull(value []byte) bool { return len(value) == 0 || string(value) == "null" }

// Missing returns the paths of the values in want that got lacks, or holds with another value.
func Missing(want, got []byte) []string { return missing("", want, got) }

func missing(path string, want, got []byte) []string {
	if isNull(want) || bytes.Equal(want, got) {
		return nil
	}
	wanted, isContainer := open(want)
	actual, _ := open(got)
	if !isContainer || (isNull(got) && len(wanted.members) == 0) {
		return []string{path}
	}
	actual.buildIndex()
	var paths []string
	for _, m := range wanted.members {
		memberPath := join(path, m.name)
		if wanted.isList {
			memberPath = path + "[" + m.name + "]"
		}
		paths = append(paths, missing(memberPath, m.value, actual.get(m.name))...)
	}
	return paths
}
