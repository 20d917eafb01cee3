package dialect

import "strings"

// A Support says what Limpet makes of one annotation or field of another dialect.
// Findings, doctor's list of annotations and docs/compatibility.md are made from these.
type Support struct {
	Names []string
	Level Level
	// ClosesHost widens the level Closes from the Ingress's routes to its hosts.
	ClosesHost bool
	// Affinity marks a setting of affinity, which doctor checks under any controller.
	Affinity bool
	// Note is for people: no code reads it.
	Note string
}

// Explanation is the note, after what the other fields have to say.
func (s Support) Explanation() string {
	if s.ClosesHost {
		return strings.TrimSpace("Closes every Ingress path that its namespace has on the hosts of its rules. " + s.Note)
	}
	return s.Note
}

// A Level is how far something is supported.
type Level string

// The levels.
const (
	Supported Level = "supported"
	// Different works, with the difference in the note.
	Different Level = "different"
	// Unneeded tunes something that Limpet does not have. It gets a warning.
	Unneeded Level = "no effect"
	// Retired is no longer read by its own controller. It gets a warning.
	Retired Level = "retired"
	// Unsupported gets an error finding, and the route serves without it.
	Unsupported Level = "not supported"
	// Closes guards access in a way that Limpet cannot enforce, so the route answers 503.
	Closes Level = "not supported: 503"
)

// Unsupported reports something at the level Unneeded, Retired or Unsupported.
func (r *Reporter) Unsupported(at Field, s Support) {
	switch s.Level {
	case Unneeded:
		r.Warn(CodeUnsupported, at, "this has no effect in Limpet", withNote("remove it", s.Note))
	case Retired:
		r.Warn(CodeUnsupported, at, "its own controller no longer reads this, and neither does Limpet", withNote("remove it", s.Note))
	case Unsupported:
		r.Fail(CodeUnsupported, at, "Limpet does not support this, and serves without it", withNote("remove it", s.Note))
	}
}

func withNote(fix, note string) string {
	if note == "" {
		return fix
	}
	return fix + ". " + strings.TrimSuffix(strings.ReplaceAll(note, "`", ""), ".")
}

// A Table is what Limpet supports of one dialect.
type Table []Support

// ByName returns the row of each name.
func (t Table) ByName() map[string]Support {
	rows := map[string]Support{}
	for _, s := range t {
		for _, name := range s.Names {
			rows[name] = s
		}
	}
	return rows
}
