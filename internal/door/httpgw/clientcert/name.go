package clientcert

import (
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
)

// shortNames are OpenSSL's. Package pkix lacks several, and leaves line breaks in values.
var shortNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.4": "SN", "2.5.4.5": "serialNumber", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "street",
	"2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "title", "2.5.4.13": "description", "2.5.4.15": "businessCategory", "2.5.4.17": "postalCode",
	"2.5.4.42": "GN", "2.5.4.43": "initials", "2.5.4.46": "dnQualifier", "2.5.4.65": "pseudonym", "2.5.4.97": "organizationIdentifier",
	"1.2.840.113549.1.9.1": "emailAddress", "0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is read as a SET OF because of how its name ends.
type attributeSET []attribute

// formatName writes a distinguished name as nginx does: by RFC 4514, in printable ASCII.
func formatName(der []byte) string {
	var name []attributeSET
	if _, err := asn1.Unmarshal(der, &name); err != nil {
		return ""
	}
	var sets []string
	for _, set := range slices.Backward(name) {
		var parts []string
		for _, a := range slices.Backward(set) {
			parts = append(parts, formatAttribute(a))
		}
		sets = append(sets, strings.Join(parts, "+"))
	}
	return strings.Join(sets, ",")
}

func formatAttribute(a attribute) string {
	var value string
	short, known := shortNames[a.Type.String()]
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &value); err != nil || !known {
		return fmt.Sprintf("%s=#%X", a.Type, a.Value.FullBytes)
	}
	text := []byte(short + "=")
	for i, c := range []byte(value) {
		switch {
		case c < ' ' || c > '~':
			text = fmt.Appendf(text, `\%02X`, c)
		case strings.IndexByte(`,+"\<>;`, c) >= 0, c == '#' && i == 0, c == ' ' && (i == 0 || i == len(value)-1):
			text = append(text, '\\', c)
		default:
			text = append(text, c)
		}
	}
	return string(text)
}
