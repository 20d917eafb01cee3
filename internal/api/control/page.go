package control

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed page
var pageFiles embed.FS

func addPage(mux *http.ServeMux) {
	files, _ := fs.Sub(pageFiles, "page") // fails only for an invalid name
	server := http.FileServerFS(files)
	mux.Handle("GET /{$}", server)
	mux.Handle("GET /{file}", server)
}
