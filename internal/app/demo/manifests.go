package demo

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"

	"limpet.dev/limpet/internal/app/demo/echo"
)

var (
	//go:embed manifests/web.yaml
	webText string
	//go:embed manifests/web-pod.yaml
	webPodText string
	//go:embed manifests/streams.yaml
	streamsText string
	//go:embed manifests/chat.yaml
	chatText string
	//go:embed manifests/chat-pod.yaml
	chatPodText string
)

// fill replaces each ${name}. text/template would make the linker keep every exported
// method of every dependency, and the binary two thirds larger.
func fill(text string, values map[string]string) string {
	return os.Expand(text, func(name string) string { return values[name] })
}

// webManifests has the stream door's Services only if it is given their ports.
func webManifests(pods []*echo.Pod, ports []uint16) string {
	text := webText
	if len(ports) > 0 {
		values := map[string]string{}
		for i, port := range ports {
			values[fmt.Sprint("port", i)] = fmt.Sprint(port)
		}
		text += fill(streamsText, values)
	}
	for i, pod := range pods {
		text += fill(webPodText, map[string]string{
			"i": fmt.Sprint(i), "name": pod.Name, "http": fmt.Sprint(pod.TCP[0].Port()), "data": fmt.Sprint(pod.TCP[1].Port()),
		})
	}
	return text
}

func chatManifests(pods []*chatPod) (string, error) {
	text := chatText
	for _, pod := range pods {
		annotations, err := json.Marshal(pod.Annotations())
		if err != nil {
			return "", err
		}
		text += fill(chatPodText, map[string]string{"name": pod.Name, "annotations": string(annotations), "http": fmt.Sprint(pod.Server.TCP[0].Port())})
	}
	return text, nil
}
