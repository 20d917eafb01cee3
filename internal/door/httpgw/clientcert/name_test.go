package clientcert

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"
	"testing"
)

func nameOf(t *testing.T, name pkix.Name) string {
	der, err := asn1.Marshal(name.ToRDNSequence())
	if err != nil {
		t.Skip(err) // not text that a certificate can hold
	}
	return formatName(der)
}

func TestNames(t *testing.T) {
	email := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "a@b.example"}
	other := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{1, 2, 3}, Value: "x"}
	for want, name := range map[string]pkix.Name{
		`CN=ali,O=Shop\, Inc.,C=DE`:      {CommonName: "ali", Organization: []string{"Shop, Inc."}, Country: []string{"DE"}},
		`emailAddress=a@b.example,CN=a`:  {CommonName: "a", ExtraNames: []pkix.AttributeTypeAndValue{email}},
		`1.2.3=#130178`:                  {ExtraNames: []pkix.AttributeTypeAndValue{other}},
		`CN=\#J\C3\BC\0D\0AAdmin: yes\ `: {CommonName: "#Jü\r\nAdmin: yes "},
	} {
		if got := nameOf(t, name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzName(f *testing.F) {
	f.Add("a\r\nb,CN=c")
	f.Fuzz(func(t *testing.T, value string) {
		for _, got := range []string{formatName([]byte(value)), nameOf(t, pkix.Name{CommonName: value})} {
			if strings.ContainsFunc(got, func(c rune) bool { return c < ' ' || c > '~' }) {
				t.Errorf("%q is not safe in a header", got)
			}
		}
	})
}
