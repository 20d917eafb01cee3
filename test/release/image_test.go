//go:build lab

package release

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// serveEmptyBase is a read-only registry with one image, which has no files.
func serveEmptyBase(t *testing.T) (reference string) {
	const oci = "application/vnd.oci.image."
	type blob struct{ mediaType, text string }
	blobs := map[string]blob{}
	// add returns the fields of the blob's descriptor.
	add := func(mediaType, text string) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text)))
		blobs[digest], blobs["latest"] = blob{mediaType, text}, blob{mediaType, text}
		return fmt.Sprintf(`"mediaType": %q, "digest": %q, "size": %d`, mediaType, digest, len(text))
	}
	var manifests []string
	for _, arch := range []string{"amd64", "arm64"} {
		platform := `"os": "linux", "architecture": "` + arch + `"`
		config := add(oci+"config.v1+json", `{`+platform+`, "rootfs": {"type": "layers", "diff_ids": []}}`)
		manifest := add(oci+"manifest.v1+json", `{"schemaVersion": 2, "mediaType": "`+oci+`manifest.v1+json", "config": {`+config+`}, "layers": []}`)
		manifests = append(manifests, `{`+manifest+`, "platform": {`+platform+`}}`)
	}
	add(oci+"index.v1+json", `{"schemaVersion": 2, "mediaType": "`+oci+`index.v1+json", "manifests": [`+strings.Join(manifests, ",")+`]}`)

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if b, ok := blobs[path.Base(r.URL.Path)]; ok {
			w.Header().Set("Content-Type", b.mediaType)
			fmt.Fprint(w, b.text)
		} else if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/empty"
}

// A document is an OCI index, manifest or configuration.
type document struct {
	Manifests, Layers []descriptor
	Config            struct {
		descriptor
		Entrypoint []string
	}
}

type descriptor struct {
	Digest   string
	Platform struct{ Architecture string }
}

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func TestImage(t *testing.T) {
	env := []string{"KO_DEFAULTBASEIMAGE=" + serveEmptyBase(t), "KO_DOCKER_REPO=example.com/limpet", "VERSION=" + tag}
	open := func(layout, name string) (d document) {
		if err := json.Unmarshal(read(t, layout, name), &d); err != nil {
			t.Fatal(err)
		}
		return d
	}
	build := func() (layout string, index descriptor) {
		source := clone(t)
		// ko reads the path as an image's name too, so it must be in lower case.
		in(t, source, env, "ko", "build", "--push=false", "--oci-layout-path=dist/image", "./cmd/limpet")
		layout = filepath.Join(source, "dist", "image")
		return layout, open(layout, "index.json").Manifests[0]
	}
	layout, index := build()
	if _, again := build(); again != index {
		t.Errorf("one commit gave the images %s and %s", index.Digest, again.Digest)
	}

	images := open(layout, index.path()).Manifests
	if len(images) != len(machines) {
		t.Fatalf("the index has %+v", images)
	}
	for _, image := range images {
		arch, manifest, root := image.Platform.Architecture, open(layout, image.path()), t.TempDir()
		for _, layer := range manifest.Layers {
			in(t, root, nil, "tar", "xzf", filepath.Join(layout, layer.path()))
		}
		entrypoint := open(layout, manifest.Config.path()).Config.Entrypoint[0]
		binary, err := elf.Open(filepath.Join(root, entrypoint))
		if err != nil {
			t.Fatal(err)
		}
		if binary.Close(); binary.Machine != machines[arch] {
			t.Errorf("the %s image holds a program for %v", arch, binary.Machine)
		}
		if arch == runtime.GOARCH { // with no file but the image's
			if out := process.Run(t, "chroot", root, entrypoint, "version"); !strings.HasPrefix(out, "limpet "+tag+" ") {
				t.Errorf("the image's version: %s", out)
			}
		}
	}
}
