// Package nginx sends the same requests through Limpet and through a real nginx that has
// the directives which ingress-nginx would write, and compares what pods and clients get.
//
// The controller does not run here: config_test.go stands in for its template. The nginx is
// Debian's, with headers-more and without Lua. Of what the controller does in Lua,
//   - the key of upstream-hash-by is compared by an equivalent: nginx reports the value, and
//     two requests must share a pod of Limpet's if and only if their values are the same;
//   - the redirect to TLS and HSTS are compared only where a case writes directives for them;
//   - cookies, canaries and the choice of a pod are not compared.
package nginx
