package checks

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	// errorLine matches an error of klog, logfmt, or a logger that writes JSON or the level as a word.
	errorLine = regexp.MustCompile(`^[EF]\d{4} |level"?[=:] ?"?(error|fatal)|"err(or)?":|\b(ERROR|FATAL)\b`)
	// digits are what differs between two occurrences of an error: times, addresses and ports.
	digits = regexp.MustCompile(`\d+`)
)

// CommonError describes the error that occurs most often in the log. It is empty if the log has none.
func (s Symptoms) CommonError() string {
	counts := map[string]int{}
	var common string
	var most int
	for line := range strings.Lines(s.Log) {
		line = strings.TrimSpace(line)
		if !errorLine.MatchString(line) {
			continue
		}
		shape := digits.ReplaceAllString(line, "0")
		counts[shape]++
		if counts[shape] >= most {
			common, most = line, counts[shape]
		}
	}
	switch most {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("the last error in its log is: %.800s", common)
	}
	return fmt.Sprintf("its log has this error %d times: %.800s", most, common)
}
