package objects

import (
	"strconv"
	"strings"
)

// FieldLines has the lines on which some of an object's fields are written. It is
// text, so that an [Origin] stays small and can be compared.
type FieldLines string

// AppendFieldLine adds a field's line to the bytes of a [FieldLines]. Of two for one field, the later counts.
func AppendFieldLine(lines []byte, field string, line int) []byte {
	lines = strconv.AppendQuote(append(lines, '\n'), field)
	return strconv.AppendInt(lines, int64(line), 10)
}

// LineOf returns the line of a field, or that of the object if the field's is not known.
func (o Origin) LineOf(field string) int {
	if o.Fields == "" {
		return o.Line
	}
	label := "\n" + strconv.Quote(field)
	at := strings.LastIndex(string(o.Fields), label)
	if at < 0 {
		return o.Line
	}
	digits, _, _ := strings.Cut(string(o.Fields[at+len(label):]), "\n")
	line, _ := strconv.Atoi(digits) // AppendFieldLine wrote it
	return line
}
