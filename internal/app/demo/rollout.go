package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/app/demo/echo"
	controller "limpet.dev/limpet/internal/app/hold"
	"limpet.dev/limpet/internal/app/serve"
	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/model/held"
)

const (
	calls = 30
	// callLength is longer than a hold takes to let a quiet pod go.
	callLength = 2500 * time.Millisecond
)

var holdPolicy = held.Policy{Cap: 30 * time.Minute, Idle: 500 * time.Millisecond}

// rollout replaces every pod under open WebSockets. The decisions and the count of
// sessions are those of limpet hold; a [deployment] stands in for Kubernetes.
func rollout(ctx context.Context, s *stage) (outcome, error) {
	cutWithout, _, err := s.rollOut(ctx, "plain", nil)
	if err != nil {
		return outcome{}, err
	}
	cutWith, quiet, err := s.rollOut(ctx, "held", &hold.Pool{Service: "chat", Policy: holdPolicy})
	const text = "%d of %d WebSockets were cut"
	return outcome{
		without: fmt.Sprintf(text, cutWithout, calls),
		with:    fmt.Sprintf(text+"\n%d of %d old pods went by themselves, once they were quiet", cutWith, calls, quiet, fewPods),
		held:    cutWith == 0 && quiet == fewPods,
	}, err
}

// rollOut returns how many calls were cut, and how many pods were held until they were quiet.
func (s *stage) rollOut(ctx context.Context, name string, pool *hold.Pool) (cut, quiet int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	d := &deployment{stage: s, survey: drain.NewSurvey(), pool: pool}
	defer d.close()
	if err := d.add(ctx, name+"-old"); err != nil {
		return 0, 0, err
	}
	var open []*websocket.Conn
	for i := range calls {
		url := fmt.Sprintf("ws://%s/rooms/%s-%d", s.replicas[i%len(s.replicas)].Addr(serve.HTTP), name, i)
		conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: s.client, Host: "chat.example.com"})
		if err != nil {
			return 0, 0, err
		}
		defer func() { _ = conn.CloseNow() }()
		open = append(open, conn)
	}
	old := slices.Clone(d.pods)
	if err := d.add(ctx, name+"-new"); err != nil {
		return 0, 0, err
	}
	for _, pod := range old {
		d.delete(pod)
	}
	for hangUp := time.Now().Add(callLength); len(open) > 0 || len(d.pods) > fewPods; time.Sleep(100 * time.Millisecond) {
		if err := errors.Join(d.advance(ctx), ctx.Err()); err != nil {
			return 0, 0, err
		}
		open = slices.DeleteFunc(open, func(conn *websocket.Conn) bool {
			if !answers(ctx, conn) {
				cut++
				return true
			}
			if time.Now().Before(hangUp) {
				return false
			}
			_ = conn.Close(websocket.StatusNormalClosure, "") // the call has ended either way
			return true
		})
	}
	return cut, d.quiet, nil
}

func answers(ctx context.Context, conn *websocket.Conn) bool {
	err := conn.Write(ctx, websocket.MessageText, []byte("hello"))
	if err == nil {
		_, _, err = conn.Read(ctx)
	}
	return err == nil
}

// A deployment stands in for the API server, the ReplicaSet controller and the kubelets
// of the Service chat. It tells the replicas of its pods through a file.
type deployment struct {
	*stage
	survey *drain.Survey
	pool   *hold.Pool // nil if the Service asks for no hold
	pods   []*chatPod
	quiet  int
	// written is the file's text.
	written string
}

type chatPod struct {
	hold.Pod
	Server *echo.Pod
}

// Annotations are those that the webhook would write.
func (p *chatPod) Annotations() map[string]*string {
	if !p.Mark.Held() {
		return nil
	}
	return hold.Remark(new(metav1.ObjectMeta), p.Mark).Metadata.Annotations
}

func (s *stage) chatFile() string { return filepath.Join(s.dir, "chat.yaml") }

// add starts a ReplicaSet's pods, and waits until every replica has them.
func (d *deployment) add(ctx context.Context, set string) error {
	for i := range fewPods {
		server, err := echo.Start(fmt.Sprint(set, "-", i), loopback, 0)
		if err != nil {
			return err
		}
		d.pods = append(d.pods, &chatPod{hold.Pod{Name: server.Name, Running: true, Ready: true, Rolling: hold.Origin{ReplicaSet: set}}, server})
	}
	if err := d.publish(); err != nil {
		return err
	}
	return d.awaitState(ctx, d.pods[len(d.pods)-1].Name, true)
}

// delete asks the webhook first.
func (d *deployment) delete(pod *chatPod) {
	var refusal string
	if pod.Mark, refusal = hold.Review(hold.Deletion, pod.Pod, d.pool, time.Now()); refusal == "" {
		d.remove(pod)
	}
}

func (d *deployment) remove(pod *chatPod) {
	pod.Server.Close()
	d.pods = slices.DeleteFunc(d.pods, func(p *chatPod) bool { return p == pod })
}

// advance is one pass of the controller.
func (d *deployment) advance(ctx context.Context) error {
	if err := d.publish(); err != nil || d.pool == nil {
		return err
	}
	var peers []replicas.Peer
	for i, replica := range d.replicas {
		peers = append(peers, replicas.Peer{Name: fmt.Sprint(i), Addr: replica.Addr(serve.Admin), Ready: true})
	}
	report := d.survey.Ask(ctx, peers)
	var pods []hold.Pod
	for _, pod := range d.pods {
		pod.Load = controller.LoadOf(&report, "default/"+pod.Name, d.pool.Idle)
		pods = append(pods, pod.Pod)
	}
	d.pool.Census = hold.Count(pods, time.Now())
	steps := hold.Advance(pods, d.pool, time.Now())
	for _, pod := range slices.Clone(d.pods) {
		step := steps[pod.Name]
		if pod.Mark = step.Mark; step.Remove() {
			d.remove(pod)
		}
		if step.Ended == hold.Quiet {
			d.quiet++
		}
	}
	return nil
}

func (d *deployment) publish() error {
	text, err := chatManifests(d.pods)
	if err != nil || text == d.written {
		return err
	}
	d.written = text
	return os.WriteFile(d.chatFile(), []byte(d.written), 0o600)
}

func (d *deployment) close() {
	for _, pod := range d.pods {
		pod.Server.Close()
	}
}
