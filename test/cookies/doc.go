// Package cookies tests that the real binary keeps cookie sessions through logins
// and edits of routes: with a cookie jar and, with the tag lab, in Chromium.
package cookies
