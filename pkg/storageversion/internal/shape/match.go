package shape

import "k8s.io/apimachinery/pkg/util/sets"

// elementMatcher finds the element of an updated list that corresponds to each element of the stored list.
type elementMatcher struct {
	elements []member
	// byValue and byName hold the indexes of the elements that have not been matched. Those in byValue are ascending.
	byValue map[string][]int
	byName  map[string]sets.Set[int]
}

func newElementMatcher(elements []member) elementMatcher {
	m := elementMatcher{elements: elements, byValue: map[string][]int{}, byName: map[string]sets.Set[int]{}}
	for i, element := range elements {
		value, name := string(element.value), nameOf(element.value)
		m.byValue[value] = append(m.byValue[value], i)
		if m.byName[name] == nil {
			m.byName[name] = sets.New[int]()
		}
		m.byName[name].Insert(i)
	}
	return m
}

// takeElement matches the first unmatched element that equals before, or else the only one with the same name. It
// returns that element's member name, or "" if there is none.
func (m elementMatcher) takeElement(before []byte) string {
	value, name := string(before), nameOf(before)
	if len(m.byValue[value]) == 0 && name != "" && m.byName[name].Len() == 1 {
		value = string(m.elements[m.byName[name].UnsortedList()[0]].value)
	}
	indexes := m.byValue[value]
	if len(indexes) == 0 {
		return ""
	}
	m.byValue[value] = indexes[1:]
	m.byName[name].Delete(indexes[0])
	return m.elements[indexes[0]].name
}

// nameOf returns the JSON of an element's "name" field, or "" if it has none.
func nameOf(element []byte) string {
	c, _ := open(element)
	return string(c.get("name"))
}
