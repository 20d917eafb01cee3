package pinstore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	defaultValkeyTimeout = 500 * time.Millisecond
	addressForm          = "write valkey://[USER:PASSWORD@]HOST:PORT[/DB], with any / ? # @ or % in the password percent-encoded"
)

// An address is a parsed valkey:// value.
type address struct {
	client  valkey.ClientOption
	name    string // safe to show
	prefix  string
	timeout time.Duration
	// prefixGiven says that the operator, not the cluster, chooses the key space.
	prefixGiven bool
}

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// parseAddress never repeats its input: in a malformed address, the password can be any part.
func parseAddress(spec, password string) (address, error) {
	u, err := url.Parse(spec)
	if err != nil || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return address{}, errors.New("the Valkey address is malformed; " + addressForm)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return address{}, errors.New("the Valkey address has a malformed query; " + addressForm)
	}
	a := address{prefix: cmp.Or(query.Get("prefix"), "limpet"), prefixGiven: query.Has("prefix"), timeout: defaultValkeyTimeout}
	c := &a.client
	inURL, hasPassword := u.User.Password()
	c.Username, c.Password = u.User.Username(), cmp.Or(password, inURL)
	if !hasPassword && password == "" { // valkey://PASSWORD@host, as redis-cli reads it
		c.Username, c.Password = "", c.Username
	}
	port := "6379"
	if query.Has("master_set") {
		port = "26379"
	}
	c.InitAddress = append([]string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, query["addr"]...)
	a.name = u.Scheme + "://" + c.InitAddress[0]
	if db := strings.Trim(u.Path, "/"); db != "" {
		if c.SelectDB, err = strconv.Atoi(db); err != nil || c.SelectDB < 0 {
			return address{}, errors.New("the path of the Valkey address is not a database number; " + addressForm)
		}
	}
	if strings.HasSuffix(u.Scheme, "ys") || u.Scheme == "rediss" {
		c.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: query.Get("server_name")}
	}
	c.Sentinel = valkey.SentinelOption{MasterSet: query.Get("master_set"), Password: query.Get("sentinel_password"), TLSConfig: c.TLSConfig}
	return a, a.readOptions(query)
}

func (a *address) readOptions(query url.Values) (err error) {
	for name := range query {
		value := query.Get(name)
		switch name {
		case "addr", "master_set", "sentinel_password", "server_name":
		case "prefix":
			if !validPrefix.MatchString(value) {
				return errors.New("the Valkey address's prefix must be 1 to 64 letters, digits, dots, - and _")
			}
		case "timeout":
			if a.timeout, err = time.ParseDuration(value); err != nil || a.timeout <= 0 {
				return errors.New("the Valkey address's timeout must be a duration such as 500ms")
			}
		case "ca":
			if err := a.trust(value); err != nil {
				return err
			}
		default:
			return errors.New("the Valkey address has an unknown parameter; the known ones are addr, ca, master_set, prefix, sentinel_password, server_name and timeout")
		}
	}
	return nil
}

func (a *address) trust(file string) error {
	if a.client.TLSConfig == nil {
		return errors.New("the Valkey address has a ca but no TLS; write valkeys://")
	}
	pem, err := os.ReadFile(file)
	if err != nil {
		return fmt.Errorf("the Valkey address's ca: %w", err)
	}
	a.client.TLSConfig.RootCAs = x509.NewCertPool()
	if !a.client.TLSConfig.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("the Valkey address's ca: %s holds no PEM certificate", file)
	}
	return nil
}
