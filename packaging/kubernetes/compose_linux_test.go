package kubernetes

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/memcas/memcas/internal/testbed"
)

func TestComposeCommandsFormACluster(t *testing.T) {
	inSandbox(t, func(s *sandbox) {
		var file struct {
			Services map[string]struct{ Entrypoint, Command, Volumes []string }
		}
		text, err := os.ReadFile("../compose.yaml")
		must(t, err)
		must(t, yaml.Unmarshal(text, &file))
		start := func(name string) container {
			service, mounts := file.Services[name], map[string]string{}
			for _, volume := range service.Volumes {
				parts := strings.Split(volume, ":")
				mounts[parts[1]] = s.volume(parts[0])
			}
			if service.Entrypoint == nil {
				service.Entrypoint = []string{"memcas"}
			}
			return s.start(append(service.Entrypoint, service.Command...), mounts)
		}
		for range 2 { // each "up" runs it again
			if code := start("certs").Wait(); code != 0 {
				t.Fatalf("making the certificates exited with %d", code)
			}
		}
		a, b, c := start("a"), start("b"), start("c")
		s.publishNames(map[string]string{"a": a.ip, "b": b.ip, "c": c.ip})
		a.WaitLog("ready")
		c.WaitLog("ready")
		testbed.Eventually(t, "a pinned write", func() bool { return s.ask(a, "set pin:n 0 0 1\r\n1") == "STORED" })
		testbed.Eventually(t, "that write on another node", func() bool { return s.ask(c, "incr pin:n 0") == "1" })
	})
}
