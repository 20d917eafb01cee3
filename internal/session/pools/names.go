package pools

import (
	"regexp"
	"strings"
)

// The API server ends a generated name in five characters of an alphabet without
// vowels, 0, 1 and 3, after cutting its start to 58. The second form is a
// Deployment's pod as people write one by hand, with the template's hash.
var generatedName = regexp.MustCompile(`(-|^.{58})[bcdfghjklmnpqrstvwxz24-9]{5}$|-[0-9a-z]{0,9}[0-9][0-9a-z]{5,9}-[0-9a-z]{5}$`)

// returns reports whether a pod, given as namespace/name, can come back under its
// name. The name must tell: by the time that it matters, the Pod has been deleted.
func returns(pod string) bool {
	_, name, _ := strings.Cut(pod, "/")
	ordinal := strings.HasSuffix(strings.TrimRight(name, "0123456789"), "-")
	// Five digits after a template's hash are a generated name too.
	return !generatedName.MatchString(name) || ordinal && !templateHash.MatchString(name)
}

var templateHash = regexp.MustCompile(`-[bcdf4-9]{6,10}-[0-9]{5}$`)
