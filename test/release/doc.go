// Package release tests what users download: archives, the krew manifest and the image,
// built from a clone of the checkout's last commit.
package release
